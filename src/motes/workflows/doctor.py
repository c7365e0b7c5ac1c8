"""Checking the install and the devices, for a bug report."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from motes.health.checks import Check, run_isolated
from motes.utils.errors import MotesError, unknown
from motes.utils.fast_paths import switched_off


def doctor(device: str | None = None, *, seconds: float = 55) -> list[Check]:
    """Check the libraries, the extras, and each fast path on each device against the CPU.

    The checks run in other processes, so a crash is reported as a failed check. Without torch, only the install is
    checked.

    Args:
        device: check only this one: "cpu", "cuda" (every CUDA GPU), "cuda:N" or "mps".
        seconds: the time limit. Checks that have not finished by then are skipped.
    """
    if not 0 < seconds < 1e6:
        raise MotesError(f"`seconds` must be above 0 and below a million, not {seconds}")
    switched_off()  # A mistyped value is reported once, and not by every check.
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(32) as pool:
        install = pool.submit(run_isolated, "motes.health.install:install", None, deadline)
        inventory = run_isolated("motes.health.inventory:devices", None, deadline)
        inventory = [replace(x, device=x.name) if x.name.startswith(("cpu", "cuda", "mps")) else x for x in inventory]
        present = [x for x in inventory if x.device]
        chosen = [x for x in present if device in (None, x.name, x.name.partition(":")[0])]
        if present and not chosen:
            raise unknown("`device`", device, [x.name for x in present])
        group = "motes.health.fast_paths:fast_paths"
        lanes = [pool.submit(run_isolated, group, x.name, deadline) for x in chosen if x.status == "passed"]
        return [*install.result(), *inventory, *(check for lane in lanes for check in lane.result())]
