"""Real browsers. Playwright drives only its own build of Firefox, so Marionette drives that."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from kafka_retry.embedded.broker import free_port
from tests.support.waiting import until

expect.set_options(timeout=60_000)
_QUIETLY = "--disable-background-networking", "--disable-component-update", "--disable-sync"


def see(page, text):
    expect(page.locator("main")).to_contain_text(text)


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]}")


@contextmanager
def chromium_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=installed("chromium"), args=_QUIETLY)
        page, asked, errors = browser.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.set_default_timeout(60_000)
        yield page
    assert all(url.startswith("http://127.0.0.1:") for url in asked) and not errors


class Tab:
    """The little that the tests of Back need, which is the same in both browsers."""

    def __init__(self, go, back, click, text):
        self.go, self.back, self._click, self._text = go, back, click, text

    def see(self, text):
        return until(lambda: text in (now := self._text()) and now, explain=self._text)

    def press(self, label):
        self.see(label)
        self._click(f"//main//*[self::a or self::button][normalize-space()='{label}']")

    def tick(self, key):
        self._click(f"//input[@aria-label='Select {key}']")


@contextmanager
def chromium_tab(_):
    with chromium_page() as page:

        def text():
            with suppress(Error):  # between two pages
                return page.inner_text("main")
            return ""

        yield Tab(page.goto, page.go_back, lambda path: page.locator(path).first.click(), text)


@contextmanager
def firefox_tab(folder):
    from marionette_driver.errors import MarionetteException
    from marionette_driver.marionette import Marionette

    (profile := folder / "firefox").mkdir()
    (profile / "user.js").write_text(f'user_pref("marionette.port", {(port := free_port())});')
    command = (
        installed("firefox-esr", "firefox"),
        "--headless",
        "--marionette",
        "--profile",
        profile,
    )
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            (driver := Marionette("127.0.0.1", port)).start_session(timeout=90)
            driver.timeout.implicit = 60

            def text():
                with suppress(MarionetteException):
                    return driver.execute_script("return document.querySelector('main').innerText")
                return ""

            def click(path):
                driver.find_element("xpath", path).click()

            yield Tab(driver.navigate, driver.go_back, click, text)
            driver.delete_session()
        finally:
            process.kill()
