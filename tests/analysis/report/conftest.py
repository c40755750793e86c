import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright
from reported import Reported


@pytest.fixture(scope="session")
def reported(tmp_path_factory, model_folder):
    return Reported(tmp_path_factory.mktemp("report"), model_folder("llama"))


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium, to open the report in")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        )


@pytest.fixture(params=[390, pytest.param(1280, marks=pytest.mark.slow)])
def width(request):
    return request.param


@pytest.fixture
def show(reported, browser, width):
    """Opens the report of some jobs, or a file, with the network off. The page must make no complaint."""
    complaints = []
    with ExitStack() as stack:

        def show(*jobs, link="", path=None, **options):
            context = browser.new_context(offline=True, viewport={"width": width, "height": 800}, **options)
            page = stack.enter_context(context).new_page()
            page.set_default_timeout(20_000)
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", complaints.append)
            page.on("request", lambda request: request.url.startswith("http") and complaints.append(request.url))
            page.goto((path or reported.page(*jobs)).as_uri() + link)
            return page

        yield show
    assert not complaints
