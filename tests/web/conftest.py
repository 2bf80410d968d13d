import pytest

from tests.support.waiting import until
from tests.web.browsers import chromium_page


@pytest.fixture
def serve(live):
    """Starts `kafka-retry serve`, and gives its address."""

    def serve(*options, **settings):
        process = live.spawn(*live.command, "serve", "--port=0", *options, **settings)
        return process.wait_for(r"serving at (\S+)")[1]

    return serve


@pytest.fixture
def page():
    with chromium_page() as page:
        yield page


class Incident:
    def __init__(self, live, serve):
        live.given |= {"tiers": "1s,1h", "partitions": 1}
        self.live = live
        self.worker = live.worker("--sink", app="tests.support.incident:app")
        self.url = serve()

    def kill(self, items, error="down"):
        """Makes dead letters, and gives their ids."""
        send = self.live.app.send
        ids = [send("charge", {"item": item, "error": error.format(item)}) for item in items]
        until(lambda: self.dead() >= set(items))
        return ids

    def dead(self):
        return {int(event["key"]) for event in self.live.dead()}


@pytest.fixture
def incident(live, serve):
    return Incident(live, serve)
