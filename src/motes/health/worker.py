"""The process in which `checks.run_isolated` runs a group of checks."""

import json
import pkgutil
import sys
from dataclasses import asdict
from pathlib import Path

from motes.health.checks import Checks, run_check


def work(group: str, device: str, first: str, results: str) -> None:
    """Write the names of the checks, and then each result, as lines of JSON."""
    checks: Checks = pkgutil.resolve_name(group)(*filter(None, [device]))
    with Path(results).open("w") as file:
        print(json.dumps(list(checks)), file=file, flush=True)
        for name in list(checks)[int(first) :]:
            print(json.dumps(asdict(run_check(name, checks[name], device or None))), file=file, flush=True)


if __name__ == "__main__":
    work(*sys.argv[1:])
