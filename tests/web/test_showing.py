"""Pages show only what is true, at any width, and a refresh disturbs nothing."""

import re
import time

from playwright.sync_api import expect

from tests.support.incident import LONG_NAME
from tests.support.waiting import until
from tests.web.browsers import press, see

LANE = "https://broken.example/" + "a-long-path/" * 12

# The elements that stick out of the window, or whose text is squeezed to a few letters a line.
MISFITS = """() => [...document.querySelectorAll("header *, main *")].filter((it) => {
  if (!it.checkVisibility() || it.closest("svg, .error > *")) return false;
  const box = it.getBoundingClientRect();
  const isSqueezed = it.matches("td") && it.innerText.length > 20 && box.width < 90;
  return box.right > innerWidth + 0.5 || box.left < -0.5 || isSqueezed;
}).map((it) => it.outerHTML.slice(0, 120))"""

# WCAG's contrast ratio, for a badge of each tone.
CONTRASTS = """() => ["", "good", "warn", "bad", "cool"].map((tone) => {
  const badge = Object.assign(document.createElement("span"), { className: `badge ${tone}` });
  const style = getComputedStyle(document.body.appendChild(badge));
  const [dark, light] = [style.color, style.backgroundColor].map((colour) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) =>
      v <= 10 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  }).sort();
  return light / dark;
})"""


def test_a_refresh_disturbs_nothing_and_nothing_old_passes_as_current(incident, live, page):
    (task_id,) = incident.kill([1], "a long line " * 150)
    page.goto(f"{incident.url}/dead")
    page.get_by_label("Select 1").check()
    (key := page.get_by_label("Key")).fill("half typed")
    incident.kill([2])
    see(page, "Dead letters 2")
    expect(key).to_be_focused(), expect(key).to_have_value("half typed")
    assert [box.is_checked() for box in page.get_by_role("checkbox").all()] == [False, True]
    assert page.locator("datalist option").count() == 2
    expect(page.locator("#age")).to_have_text(re.compile(r"As of \d+ s ago"))

    page.goto(f"{incident.url}/tasks/{task_id}")
    (stack := page.locator("details pre").first).evaluate("it => it.scrollLeft = 40")
    stack.select_text()
    live.cli("dlt", "replay", "--task-id", task_id)
    see(page, "Attempt 2")
    assert stack.is_visible() and stack.evaluate("it => it.scrollLeft") == 40
    assert "a long line" in page.evaluate("getSelection().toString()")

    live.cli("dlt", "discard", "--yes")
    for item in range(3):
        live.app.send("charge", {"item": item}, delay="3h")
    page.goto(incident.url)
    see(page, "All is well")
    press(page, "Waiting: 3", "link")
    expect(page.locator("tbody .mono")).to_have_text(["0", "1", "2"])
    page.goto("about:blank")
    incident.worker.stop()
    stopped = time.monotonic()
    until(lambda: time.monotonic() > stopped + 10)  # the time that passes is what is tested
    assert "All is well" not in page.request.get(incident.url).text()


def test_a_failing_lane_is_named_limited_and_fits_any_width(incident, live, page):
    (dead,) = incident.kill([1])
    arguments = {"url": LANE, "body": "x" * 3000}
    task_id, *_ = (live.app.send(LONG_NAME, arguments | {"item": n}) for n in range(100, 160))
    page.goto(incident.url)
    press(page, f"The breaker of {LONG_NAME} is open in lane {LANE}", "link")
    lane = page.get_by_role("group", name=f"Lane {LANE}")
    expect(lane).to_contain_text(re.compile(r"breaker open\s+60 waiting"))
    lane.get_by_label("Its own rate").fill("slow")
    press(lane, "Set")
    expect(lane.locator(".mistake")).to_contain_text("'slow' is not a rate")
    expect(lane.get_by_label("Its own rate")).to_have_value("slow")
    lane.get_by_label("Its own rate").fill("30/min")
    press(lane, "Set")
    press(lane, "Pause")
    expect(lane).to_contain_text(re.compile(r"paused.*at most 30/m", re.DOTALL))

    live.cli("config", "set", "--handler", LONG_NAME, "--lane", "slow", "rate=1/hour")
    for item, url in enumerate(["slow"] * 3 + ["quick"] * 20, 200):
        live.app.send(LONG_NAME, {"item": item, "url": url})
    until(lambda: all(live.ledger.numbers(item) for item in range(203, 223)))
    until(lambda: sum(len(live.ledger.numbers(item)) for item in range(200, 203)) == 1)

    paths = "", "open", "tasks", f"tasks/{task_id}", f"tasks/{dead}", "dead", "handlers", "topics"
    misfits = {}
    for path in *paths, "confirm?action=replay", "tasks?since=never":
        page.goto(f"{incident.url}/{path}")
        expect(page.locator("main:not([data-loading])")).not_to_contain_text("Counting")
        for width in 320, 390, 820, 1280:
            page.set_viewport_size({"width": width, "height": 800})
            misfits |= dict.fromkeys(page.evaluate(MISFITS)[:2], (path, width))
    assert not misfits, "\n".join(map(str, misfits.items()))
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        assert min(page.evaluate(CONTRASTS)) >= 4.5
