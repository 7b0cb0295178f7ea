"""A real Chromium, driven by Playwright. Name this module in `pytest_plugins`, or import both fixtures."""

import pytest

from tools.parts import part

# Chromium talks to loopback only: it starts no services of its own, and no other name resolves.
FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


# Not for the session: while Playwright runs it holds this thread's event loop, and asyncio.run fails in other tests.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=part("chromium"), args=FLAGS, timeout=180_000)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A fresh 1280 by 720 page."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    context = browser.new_context(viewport={"width": 1280, "height": 720}, locale="en-US", timezone_id="UTC")
    context.set_default_timeout(60_000)
    yield context.new_page()
    context.close()
