"""The machine's Chromium and Firefox, driven by Playwright, for tests, benchmarks and pictures."""

import os
import shutil
from contextlib import closing, contextmanager

import pytest

_PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
# The pages are local files, so telemetry, updates and all other background networking are off.
_OPTIONS = {
    "chromium": {
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-gpu",
            "--disable-quic",
            "--disable-sync",
        ]
    },
    "firefox": {
        # This channel drives an unpatched Firefox, through WebDriver BiDi.
        "channel": "moz-firefox",
        "env": os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
        "firefox_user_prefs": {
            "app.normandy.enabled": False,
            "browser.region.network.url": "",
            "datareporting.policy.dataSubmissionEnabled": False,
            "dom.push.connection.enabled": False,
            "network.captive-portal-service.enabled": False,
            "network.dns.disabled": True,
            "network.proxy.type": 0,
            "network.trr.mode": 5,
            "services.settings.server": "data:,#remote-settings-dummy/v1",
            "toolkit.telemetry.enabled": False,
            "toolkit.telemetry.unified": False,
        },
    },
}


in_each_browser = pytest.mark.parametrize("page", list(_PROGRAMS), indirect=True)


def browser_path(name):
    return next(filter(None, map(shutil.which, _PROGRAMS[name])), None)


def launch(playwright, name):
    if not browser_path(name):
        raise SystemExit(f"{name} is not on PATH")
    return getattr(playwright, name).launch(executable_path=browser_path(name), **_OPTIONS[name])


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, closing(launch(playwright, "chromium")) as browser:
        yield browser


@contextmanager
def watched_page(browser, width=1600, height=900, **options):
    """A page that must not log an error or ask for anything but a file."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    complaints = []
    page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("request", lambda ask: ask.url.startswith("file:") or complaints.append(ask.url))
    yield page
    page.close()
    assert not complaints, complaints
