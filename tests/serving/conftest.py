import threading
from contextlib import ExitStack

import pytest

from motes.serving.app import create_app
from motes.workflows.serve import http_server, listen


@pytest.fixture
def serving():
    """Start a real server with the arguments of `create_app`, and give its address."""
    with ExitStack() as stack:

        def start(*arguments, **options):
            listener = stack.enter_context(listen("127.0.0.1", 0))
            server = http_server(create_app(*arguments, **options))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start
