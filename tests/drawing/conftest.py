import os
from contextlib import ExitStack, closing
from functools import cache

import pytest

import support
from support.browser import browser_path, launch, watched_page


@pytest.fixture(scope="module")
def browsers():
    """Starts a browser when a test of the module first asks for it."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, ExitStack() as started:

        @cache
        def browser(name):
            if not browser_path(name):
                support.unavailable(f"{name} is not installed")
            return started.enter_context(closing(launch(playwright, name)))

        yield browser


@pytest.fixture
def page(browsers, request):
    """In Chromium, unless the test is marked `in_each_browser`."""
    with watched_page(browsers(getattr(request, "param", "chromium"))) as opened:
        opened.set_default_timeout(15_000)
        yield opened
        if folder := os.environ.get("ROCK_TEST_SCREENSHOTS"):
            opened.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)


@pytest.fixture
def stack(workspace):
    """Every kind of edge, an implied one, two groups and an artifact on its own."""
    workspace.tables["artifact_groups"] = {"low": {}, "high": {}}
    low, high = {"artifact_group": "low"}, {"artifact_group": "high"}
    workspace.script("zlib", **low)
    workspace.script("headers", **low)
    workspace.script("lib", artifact_deps=["zlib", "headers"], runtime_deps=["zlib"], **low)
    workspace.script("plugin", aliases=["add-on"], **high)
    edges = {"artifact_deps": ["lib", "zlib"], "runtime_deps": ["lib", "zlib", "plugin"]}
    workspace.script("app", **edges, **high)
    workspace.script("manual", test_artifacts=["app"])
    return workspace
