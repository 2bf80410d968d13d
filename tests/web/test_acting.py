"""An action takes exactly what was confirmed."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.waiting import until
from tests.web.browsers import chromium_tab, firefox_tab, press, see


@pytest.mark.parametrize("browser", [chromium_tab, firefox_tab])
def test_going_back_never_takes_others(incident, live, browser):
    incident.kill(range(8))
    with browser(live.folder) as tab:
        tab.go(f"{incident.url}/dead")
        tab.see("Dead letters 8")
        tab.tick(6), tab.tick(7)
        tab.press("Discard selected")
        tab.see("Discard 2 dead letters?")
        incident.kill([8, 9])
        tab.back()
        tab.see("Dead letters 10")
        tab.press("Discard selected")
        tab.press("Discard 2")
        tab.see("Discard: done")
        assert incident.dead() == {0, 1, 2, 3, 4, 5, 8, 9}

        # Each dies again at once, and so matches any filter again.
        tab.go(f"{incident.url}/dead")
        tab.see("Dead letters 8")
        for item in range(6):
            tab.tick(item)
        tab.press("Replay selected")
        tab.press("Replay 6")
        tab.see("6 of 6")
        until(lambda: all(len(live.ledger.numbers(item)) == 2 for item in range(6)))
        tab.back()
        assert "Replay 6\n" not in tab.see("with 6 of 6 taken")


def test_a_replay_is_found_stopped_and_continued(incident, live, page):
    def sent():
        return [item for item in range(10) for _ in live.ledger.numbers(item)[1:]]

    incident.kill(range(10))
    page.goto(f"{incident.url}/dead")
    see(page, "Dead letters 10")
    press(page, "Replay all", "link")
    (rate := page.get_by_label("At most this fast")).fill("fast")
    press(page, "Replay 10")
    expect(page.locator("label .mistake")).to_contain_text("'fast' is not a rate")
    expect(rate).to_have_value("fast")
    rate.fill("1/min")
    press(page, "Replay 10")
    see(page, "1 of 10")
    page.go_back()
    page.go_back()  # to the confirmation, as it was before the mistake
    press(page, "Replay the other 9")  # a second press, while it runs
    press(page, "Handlers", "link")
    press(page, "Replay is running: 1 of 10", "link")

    # The page refreshes under a button that is held down.
    page.get_by_role("button", name="Stop").hover()
    page.mouse.down()
    for _ in range(2):
        page.wait_for_event("requestfinished")
    page.mouse.up()
    expect(page.locator("h1")).to_have_text("Replay: stopped", timeout=30_000)  # of a minute's wait
    (first,) = until(sent)
    press(page, "See tasks", "link")
    expect(page.locator("tbody .mono")).to_have_text([str(first)])

    until(lambda: len(incident.dead()) == 10)
    page.go_back()
    page.goto(page.url.replace("/jobs/", "/confirm/"))
    rate.fill("100/sec")
    press(page, "Replay the other 9")
    see(page, "10 of 10")
    until(lambda: len(sent()) >= 10 and live.settled())
    assert sent() == list(range(10))


def test_a_filter_is_frozen_with_its_group_and_its_times(incident, live, page):
    incident.kill(range(55), "timed out after {}0 ms")
    incident.kill(range(100, 104), "HTTP 503 for order {}")
    causes = [(group["count"], group["cause"]) for group in live.json("dlt", "summary")]
    assert causes == [
        (55, "ConnectionError: timed out after # ms"),
        (4, "ConnectionError: HTTP 503 for order #"),
    ]
    page.goto(f"{incident.url}/dead")
    press(page, "55", "link")
    expect(page.get_by_role("checkbox")).to_have_count(50)
    press(page, "Older", "link")
    expect(page.get_by_role("checkbox")).to_have_count(5)

    (since := page.get_by_label("Since")).fill("soon")
    press(page, "Filter")
    expect(page.locator("label .mistake")).to_contain_text("'soon' is not a time")
    expect(since).to_have_value("soon")
    since.fill("yesterday 0:00 UTC")
    page.get_by_label("Until").fill("9999-12-31")
    press(page, "Filter")
    see(page, "Dead letters 55")
    assert "after=" not in page.url
    page.get_by_label("Until").fill("0s")
    press(page, "Filter")
    press(page, "Discard all", "link")
    expect(page.get_by_label("The filter")).to_contain_text(re.compile(r"Until\s*20\d\d-.* UTC"))
    expect(page.get_by_label("The tasks").locator("tr")).to_have_count(20)
    incident.kill([200], "timed out after {}0 ms")
    page.reload()
    press(page, "Discard 55")
    see(page, "Discard: done")
    assert incident.dead() == {100, 101, 102, 103, 200}


def test_a_cancel_is_refused_if_the_task_has_died_since(incident, live, page):
    task_id = live.app.send("charge", {"item": 1}, delay="1h")
    page.goto(url := f"{incident.url}/tasks/{task_id}")
    page.locator("summary", has_text="Cancel").click()
    page.route(
        url, lambda route: route.abort() if route.request.method == "GET" else route.continue_()
    )
    expect(page.locator("#stale")).to_contain_text("not refreshing")
    live.cli("tasks", "run-now", task_id)
    until(incident.dead)
    press(page, "Yes, cancel for good")
    see(page, "it has changed since the page showed it")
    assert incident.dead() == {1} and page.url.startswith(url)

    page.locator("summary", has_text="Discard").click()
    press(page, "Yes, discard for good")
    see(page, "Discard: done")
    expect(page.locator("h1")).to_contain_text("discarded")
    assert page.goto(f"{url[:-12]}{'0' * 12}").status == 404
