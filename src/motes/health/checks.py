"""What a check is, and running checks in another process, where a crash or a hang cannot end the report."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from motes.utils.device_errors import first_line
from motes.utils.errors import MotesError


@dataclass(frozen=True)
class Check:
    """The result of one check.

    Attributes:
        detail: versions, the difference from the CPU's result, or why it failed or was skipped.
        device: the device that it is about, if any.
        milliseconds: the time of one call after a warm-up, if it was timed.
    """

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    device: str | None = None
    milliseconds: float | None = None


class Passed(NamedTuple):
    detail: str
    milliseconds: float | None = None


class Skipped(Exception):
    """A check does not apply here."""


type Checks = Mapping[str, Callable[[], Passed]]


def run_check(name: str, check: Callable[[], Passed], device: str | None = None) -> Check:
    try:
        detail, milliseconds = check()
    except Skipped as reason:
        return Check(name, "skipped", str(reason), device)
    except Exception as error:  # Any error is a finding.
        cause = str(error) if isinstance(error, MotesError) else f"{type(error).__name__}: {first_line(error)}"
        return Check(name, "failed", cause.replace(os.path.expanduser("~"), "~"), device)  # noqa: PTH111 - never raises
    return Check(name, "passed", detail, device, milliseconds)


def run_isolated(group: str, device: str | None, deadline: float) -> list[Check]:
    """Run the checks that the function `group` ("module:name") gives for `device`, until `deadline` on `monotonic`.

    A check that ends its process has failed, and a new process runs the rest.
    """
    done: list[Check] = []
    while True:
        lines, ending = _run_worker(group, device, len(done), deadline)
        names, *results = lines or [[group.partition(":")[2].replace("_", " ")]]
        done += [Check(**result) for result in results]
        if not (left := names[len(done) :]):
            return done
        if ending is None:
            return done + [Check(name, "skipped", "out of time: raise `seconds`", device) for name in left]
        done.append(Check(left[0], "failed", ending, device))
        if len(left) == 1:
            return done


def _run_worker(group: str, device: str | None, first: int, deadline: float) -> tuple[list, str | None]:
    """The lines that it wrote, and how it ended, which is None if time ran out."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (results := Path(folder, "results")).touch()
        command = [sys.executable, "-P", "-m", "motes.health.worker", group, device or "", str(first), str(results)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # A file and not a pipe, which a compiler's own processes would hold open after a kill.
        with Path(folder, "output").open("w+", errors="replace") as output:
            try:
                limit = deadline - time.monotonic()
                code = subprocess.call(command, env=environment, stdout=output, stderr=output, timeout=limit)
                output.seek(0)
                last_line = output.read().strip().rpartition("\n")[2][:200]
                ending = f"the process ended with code {code}. {last_line}".strip()
            except subprocess.TimeoutExpired:
                ending = None
        return [json.loads(line) for line in results.read_text().split("\n")[:-1]], ending
