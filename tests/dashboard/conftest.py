import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.helpers import listening
from tests.service.site import open_site
from tests.store.fixtures import *  # noqa: F403

expect.set_options(timeout=30_000)


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def site(database, monkeypatch):
    monkeypatch.setattr("fusetune_service.context.DIRECTORY_SECONDS", 0)
    with open_site(database) as opened:
        yield opened


# Playwright keeps an event loop running in this thread, which must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        pytest.skip("No Chromium is installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, site):
    """A tab on `site`. A script error, a breach of the policy or a request to elsewhere fails the test."""
    with listening(site) as url, browser.new_context(base_url=url) as context:
        faults = []

        def on_console(message):
            # The pages expect some statuses, such as 401, that Chromium logs.
            if message.type == "error" and not message.text.startswith("Failed to load resource"):
                faults.append(message.text)

        context.on("console", on_console)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda request: url in request.url or faults.append(request.url))
        yield context.new_page()
        assert faults == []
