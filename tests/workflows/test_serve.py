import sys
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from motes.inference import detector
from motes.workflows import serve
from tests.serving.made import encoded, turned


@pytest.fixture
def started(monkeypatch):
    """The application and address of each server, which stops at once."""
    servers = []

    def stopped(app):
        return SimpleNamespace(run=lambda listeners: servers.append((app, *listeners[0].getsockname())))

    monkeypatch.setattr(serve, "http_server", stopped)
    monkeypatch.setattr(detector, "load", lambda *_, **__: turned())
    return servers


def test_the_command_listens_on_loopback_with_its_options(cli, started):
    outcome = cli("serve", "--port", 0, "--classes", "fly", "--max-requests", 3, "--allow-host", "lab")
    [(app, host, port)] = started
    assert (outcome.code, host, f"http://127.0.0.1:{port}" in outcome.err) == (0, "127.0.0.1", True)
    assert TestClient(app, "http://lab").get("/health").json()["limit"] == 3
    assert TestClient(app, "http://lab").post("/predict", content=encoded()).json()["counts"] == {"fly": 1}


def test_by_default_it_answers_to_no_other_name(cli, started):
    cli("serve", "--port", 0)
    assert TestClient(started[0][0], "http://lab").get("/health").status_code == 403
    local = TestClient(started[0][0], "http://127.0.0.1:8000")
    pages = ({"Origin": f"http://127.0.0.1:{port}"} for port in (8000, 5500))
    assert [local.get("/health", headers=page).status_code for page in pages] == [200, 403]


def test_mistakes_stop_it_before_it_serves(cli, started, monkeypatch):
    with serve.listen("127.0.0.1", 0) as taken:
        assert "choose another --port" in cli("serve", "--port", taken.getsockname()[1]).err
    assert "unknown class 'wasp'" in cli("serve", "--port", 0, "--classes", "wasp").err
    assert "limit on megapixels" in cli("serve", "--port", 0, "--max-megapixels", "nan").err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert ".[serve]" in cli("serve", "--port", 0).err
    assert started == []
