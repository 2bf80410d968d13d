import pytest


@pytest.fixture
def serve(live):
    """Starts `kafka-retry serve`, and gives its address."""

    def serve(*options, **settings):
        process = live.spawn(*live.command, "serve", "--port=0", *options, **settings)
        return process.wait_for(r"serving at (\S+)")[1]

    return serve
