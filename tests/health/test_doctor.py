import json
import os
import sys
import time
import tomllib

import pytest
from packaging.requirements import Requirement

import motes
from motes.health import install, inventory
from motes.health.checks import Check, Passed, run_check, run_isolated
from motes.workflows import doctor

UNLUCKY = """
import os, time
from motes.health.checks import Passed

def checks(device):
    fine = lambda: Passed(device, 2.0)
    return {"a": fine, "crash": lambda: os._exit(9), "error": lambda: 1 / 0, "b": fine}

def hanging():
    return {"hang": lambda: time.sleep(600)}
"""


def test_a_crash_an_error_and_a_hang_each_cost_one_check(tmp_path, monkeypatch):
    (tmp_path / "unlucky.py").write_text(UNLUCKY)
    monkeypatch.syspath_prepend(tmp_path)
    assert run_isolated("unlucky:checks", "cpu", time.monotonic() + 600) == [
        Check("a", "passed", "cpu", "cpu", 2),
        Check("crash", "failed", "the process ended with code 9.", "cpu"),
        Check("error", "failed", "ZeroDivisionError: division by zero", "cpu"),
        Check("b", "passed", "cpu", "cpu", 2),
    ]
    assert [x.status for x in run_isolated("unlucky:hanging", None, time.monotonic() + 0.5)] == ["skipped"]
    [check] = run_isolated("unimportable:checks", None, time.monotonic() + 600)
    assert (check.status, "No module named 'unimportable'" in check.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("requirement", "status", "detail"),
    [
        ("numpy>=2", "passed", "numpy 2."),
        ("numpy>=99", "failed", "but Motes needs >=99"),
        ("absent-library", "failed", "not installed: absent-library"),
        ("torch", "passed", "the small install"),
        ("broken", "failed", "broken cannot be imported (no libGL)"),
    ],
)
def test_libraries_are_checked_without_torch(monkeypatch, tmp_path, requirement, status, detail):
    (tmp_path / "broken.py").write_text("raise OSError('no libGL')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)
    check = run_check("libraries", lambda: install._libraries([Requirement(requirement)]))
    assert (check.status, detail in check.detail) == (status, True)
    assert [run_check(*x).status for x in inventory.devices().items()] == ["skipped"]


def test_a_missing_extra_is_skipped_with_its_command():
    check = run_check("extra", lambda: install._extra("video", [Requirement("absent-library")]))
    assert (check.status, 'pip install ".[video]"' in check.detail) == ("skipped", True)


def test_a_device_that_computes_wrongly_fails_and_a_switched_off_path_is_skipped(monkeypatch):
    from motes.health import fast_paths
    from motes.utils.fast_paths import NMS_KERNEL

    def outcome(run):
        expected = fast_paths._expected_prediction
        return run_check("", lambda: fast_paths._check(fast_paths.CPU, NMS_KERNEL, run, expected, 0.03))

    def scaled(factor):
        return lambda _: fast_paths._Outcome([factor * x for x in fast_paths._expected_prediction()], 1)

    monkeypatch.setenv("MOTES_PLAIN", "")
    assert [outcome(scaled(factor)).status for factor in (1, 1.1)] == ["passed", "failed"]
    assert outcome(lambda device: NMS_KERNEL.turn_off(device, "no kernel")).detail == "no kernel"
    assert os.environ["MOTES_PLAIN"] == ""
    monkeypatch.setenv("MOTES_PLAIN", "1")
    assert outcome(scaled(1)).status == "skipped"


def test_the_command_prints_each_check_and_fails_with_one(cli, monkeypatch):
    checks = [run_check("cpu", lambda: Passed("fine", 1.5)), run_check("cuda:0", lambda: 1 / 0)]
    monkeypatch.setattr(doctor, "run_isolated", lambda group, *_: checks if "inventory" in group else [])
    code, out, _ = cli("doctor")
    assert (code, out.splitlines()[0].split()) == (1, ["passed", "cpu", "1.5", "ms,", "fine"])
    assert [x["status"] for x in json.loads(cli("doctor", "--json").out)["checks"]] == ["passed", "failed"]
    assert "choose from: cpu, cuda:0" in cli("doctor", "--device", "mps").err


@pytest.mark.slow
def test_this_machine_is_healthy(tmp_path, monkeypatch, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    lines = ["Name: motes", f"Version: {project['version']}", *(f"Requires-Dist: {x}" for x in project["dependencies"])]
    for extra, names in project["optional-dependencies"].items():
        lines += [f"Provides-Extra: {extra}", *(f"Requires-Dist: {x}; extra == '{extra}'" for x in names)]
    (tmp_path / "motes-0.dist-info").mkdir()  # An editable install's own record goes out of date.
    (tmp_path / "motes-0.dist-info/METADATA").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    checks = {check.name: check for check in motes.doctor(seconds=900)}
    assert [check for check in checks.values() if check.status == "failed"] == []
    assert checks["libraries"].status == checks["extra: serve"].status == "passed"
    assert checks["cpu: plain prediction"].milliseconds > 0 < checks["cpu: plain training"].milliseconds
