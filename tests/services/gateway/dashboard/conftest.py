from contextlib import ExitStack

import pytest

from tests.conftest import missing
from tests.services.gateway.dashboard.browser import NoBrowser, running_browser
from tests.services.gateway.dashboard.visitor import Visitor


@pytest.fixture(scope="module")
def browser():
    """Not for longer, since Playwright keeps an event loop running that async tests would meet."""
    with ExitStack() as stack:
        try:
            found = stack.enter_context(running_browser())
        except NoBrowser as error:
            missing(str(error))
        yield found


@pytest.fixture
def visitor(browser):
    """Every test of the page also checks its console, and where its requests went."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        visitor = Visitor(context.new_page())
        yield visitor
        visitor.check()
