from contextlib import ExitStack

import pytest

from motes.serving.app import create_app
from tests.browser import browse, chromium, running  # noqa: F401


@pytest.fixture
def serving():
    """Start a real server with the arguments of `create_app`, and give its address."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(running(create_app(*arguments, **options)))
