"""The dashboard's main flows, in real Chromium."""

import re

from playwright.sync_api import expect

from kafka_retry.embedded.broker import free_port
from tests.support.waiting import until
from tests.web.browsers import press, see


def test_an_incident_from_the_overview_to_the_replay(live, serve, page):
    live.create_topics()
    page.goto(serve())
    see(page, "No worker is running")
    live.send_all("flaky", ({"item": item, "failures": 1} for item in range(12)), rule="none")
    live.worker("--sink")
    see(page, "12 dead letters to look at")  # with no reload
    see(page, "12 failed")

    press(page, "12 dead letters to look at", "link")
    for box in page.get_by_role("checkbox").first, page.get_by_role("checkbox").last:
        box.check()
    press(page, "Discard selected")
    press(page, "Discard 2")
    see(page, "Discard: done")

    press(page, "See dead letters", "link")
    press(page, "Replay", "link")
    see(page, "Replay 10 dead letters?")
    page.get_by_label("At most this fast").fill("20/s")
    press(page, "Replay 10")
    see(page, "10 of 10")
    until(lambda: live.statuses() == {"succeeded": 10, "discarded": 2})
    press(page, "Overview", "link")
    see(page, "All is well")


def test_a_task_is_found_by_its_key_and_acted_on(live, serve, page):
    nasty = "<img src=x onerror=\"document.title='hacked'\">"
    waiting = live.app.send(
        "flaky", {"item": 1, "failures": 1, "padding": nasty}, key=nasty, rule="1h"
    )
    unwanted = live.app.send("flaky", {"item": 2}, delay="1h")
    live.worker("--sink")
    until(lambda: live.query("SELECT count(*) FROM kafka_retry_attempts") == [(1,)])
    url = serve()
    page.goto(f"{url}/tasks")
    page.get_by_label("Key").fill(nasty)
    page.get_by_label("Error").fill("connection")
    press(page, "Search")
    expect(page).to_have_url(re.compile("error=connection"))
    press(page, "flaky", "link")
    expect(page).to_have_url(f"{url}/tasks/{waiting}")
    see(page, 'raise ConnectionError("down")')
    see(page, nasty)
    assert page.locator("main img").count() == 0
    press(page, "Run now")
    until(lambda: live.ledger.numbers(1) == [1, 2])

    page.goto(f"{url}/tasks/{unwanted}")
    page.locator("summary", has_text="Cancel").click()
    press(page, "Yes, cancel for good")
    until(lambda: live.statuses() == {"succeeded": 1, "cancelled": 1})


def test_a_handler_is_limited_and_paused(live, serve, page):
    live.app.send("flaky", {"item": 1, "failures": 1})
    worker = live.worker("--sink")
    until(lambda: live.statuses() == {"succeeded": 1})
    page.goto(f"{serve()}/handlers")
    card = page.get_by_label("flaky", exact=True)
    expect(card).to_contain_text(re.compile(r"rule\s*1s,1s\s*default.*0%.*100%", re.DOTALL))
    card.get_by_label("Setting").select_option("rate")
    card.get_by_label("Value").fill("5/s")
    press(card, "Set")
    expect(card).to_contain_text(re.compile(r"5/s\s*live"))
    press(card, "Pause")
    expect(card).to_contain_text("paused")
    see(page, "flaky set rate=5/s")

    def left_waiting():
        live.app.send("flaky", {"item": 2})
        return worker.metric("backlog", topic=live.topics.inbox, state="waiting")

    until(left_waiting)


def test_pages_say_what_is_down_and_show_the_rest(live, serve, page):
    live.app.send("flaky", {"item": 1, "failures": 1}, rule="none")
    live.worker("--sink")
    until(lambda: live.statuses() == {"dead": 1})

    page.goto(serve(bootstrap_servers=f"127.0.0.1:{free_port()}"))
    see(page, "Kafka is unavailable")
    see(page, "1 failed")
    press(page, "Handlers", "link")
    see(page, "Its settings cannot be read now")

    page.goto(
        serve("--also", "other", database_url=f"postgresql://u:hunter2@127.0.0.1:{free_port()}/d")
    )
    see(page, "The database is unavailable")
    see(page, "1 dead letter to look at")
    assert "hunter2" not in page.content()
    page.locator("summary.switch, .switch summary").click()
    press(page, "other", "link")
    see(page, "the namespace other has no topics")
