"""On a real cluster of two nodes. Workers take seconds to start, so the quick tests share a pair."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest

import motes
from motes.inference.cluster import api
from tests.inference.cluster.clusters import assert_same_predictions, save_mosaic, two_nodes


@pytest.fixture(scope="module")
def nodes():
    with two_nodes() as started:
        yield started


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    return save_mosaic(tmp_path_factory.mktemp("mosaic") / "mosaic.tif")


def killing_midway(workers, monkeypatch):
    """Kill the worker that is given the third task, as soon as it has it. Returns all the tasks that are sent."""
    import ray

    processes = {actor: ray.get(actor.__ray_call__.remote(lambda _: os.getpid())) for actor in workers._ready}
    send, tasks = workers._send, []

    def fatal(task, window):
        sent = send(task, window)
        tasks.append(task)
        if len(tasks) == 3:
            os.kill(processes[sent.actor], signal.SIGKILL)
        return sent

    monkeypatch.setattr(workers, "_send", fatal)
    return tasks


@contextmanager
def started(nodes, model):
    """A detector on the cluster, and its workers, once all of them are ready."""
    with (
        mock.patch.object(api, "with_workers", wraps=api.with_workers) as spy,
        api.on_cluster(motes.load(model, "cpu"), nodes.address) as detector,
    ):
        workers = spy.call_args.args[1]
        workers.smallest(120)
        yield detector, workers


@pytest.fixture(scope="class")
def workers(nodes, trained):
    with started(nodes, trained) as (_, workers):
        yield workers


@pytest.fixture
def spread(workers, trained):
    return api.with_workers(motes.load(trained, "cpu"), workers, 0)


class TestOnePairOfWorkers:
    def test_the_command_writes_the_same_files(self, cli, spread, nodes, trained, scenes, tmp_path, monkeypatch):
        monkeypatch.setattr("motes.workflows.predict.on_cluster", joined := mock.Mock(return_value=nullcontext(spread)))
        monkeypatch.chdir(tmp_path)
        shutil.copytree(scenes / "val", "photos")
        (tmp_path / "photos/empty.png").touch()
        written = []
        for out, options in (("alone", []), ("spread", ["--cluster", nodes.address])):
            outputs = "--out", f"{out}/a.csv", "--counts", f"{out}/n.csv", "--draw", f"{out}/drawn"
            code, _, err = cli("predict", "photos", "--model", trained, "--device", "cpu", *outputs, *options)
            assert (code, err.count("empty.png: the file is empty")) == (1, 1)
            written.append({file.name: file.read_bytes() for file in (tmp_path / out).rglob("[!.]*.*")})
        assert written[0] == written[1]
        assert len(written[0]) == 6
        assert joined.call_count == 1

    @pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs by process")
    def test_a_path_that_workers_cannot_see_is_named(self, spread, scenes, monkeypatch):
        monkeypatch.chdir(scenes)
        with pytest.raises(motes.MotesError, match=r"^the worker on .* cannot see /proc/self/cwd/val/scene-025\.png"):
            spread.predict("/proc/self/cwd/val/scene-025.png")

    def test_the_boxes_equal_those_of_one_process_though_a_worker_is_killed(
        self, spread, workers, trained, scenes, mosaic, monkeypatch, caplog
    ):
        sources = [mosaic, scenes / "val"]
        expected = list(motes.load(trained, "cpu").stream(sources, tile=512))
        tasks = killing_midway(workers, monkeypatch)
        assert_same_predictions(spread.stream(sources, tile=512), expected)
        assert tasks.count(tasks[2]) == 2
        assert caplog.text.count("a worker was lost") == 1


@pytest.mark.parametrize("address", ["", "local", "head", "127.0.0.1:port", "http://127.0.0.1:1", "127.0.0.1:{}"])
def test_a_bad_address_gets_one_line(cli, scenes, address):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code, out, err = cli("predict", scenes, "--cluster", address.format(closed.getsockname()[1]))
    assert (code, out, len(err.splitlines())) == (1, "", 1)
    assert ("cannot reach" if "{}" in address else "HOST:PORT") in err


def program(*arguments):
    return subprocess.run([sys.executable, "-m", "motes", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.slow
def test_a_port_that_is_not_rays_gets_one_line(scenes):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = program("predict", scenes / "val", "--cluster", f"127.0.0.1:{silent.getsockname()[1]}")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert "cannot join the Ray cluster" in done.stderr


@pytest.mark.slow
def test_the_program_joins_a_cluster_and_prints_only_its_own_lines(nodes, trained, mosaic):
    command = "predict", mosaic, "--model", trained, "--tile", 512, "--device", "cpu"
    alone, spread = program(*command), program(*command, "--cluster", "auto")
    lines, usual = ([x for x in run.stderr.splitlines() if not x.startswith("predicting:")] for run in (spread, alone))
    assert lines == ["cluster: 2 workers on CPUs, 1 each", *usual]
    assert (spread.returncode, spread.stdout) == (0, alone.stdout)


@pytest.mark.slow
def test_the_boxes_equal_those_of_one_process_though_a_node_is_lost(nodes, trained, scenes, mosaic, caplog):
    alone, sources = motes.load(trained, "cpu"), [scenes / "train", *[mosaic.with_name(f"{n}.tif") for n in range(5)]]
    for path in sources[1:]:
        shutil.copy(mosaic, path)
    with started(nodes, trained) as (spread, _):
        results = spread.stream(sources, tile=512)
        first = next(results)
        nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
        assert_same_predictions([first, *results], alone.stream(sources, tile=512))
    assert "a worker was lost" in caplog.text
