import json
import textwrap
from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from motes.cli.console import handler, printable
from motes.cli.options import Json


def run(
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: every device.")] = None,
    seconds: Annotated[float, typer.Option(help="The time limit. Checks that remain then are skipped.")] = 55,
    as_json: Json = False,
) -> None:
    """Check the install, and each fast path on each device. Paste the result into a bug report."""
    from motes.workflows.doctor import doctor

    checks = doctor(device, seconds=seconds)
    counts = Counter(check.status for check in checks)
    if as_json:
        print(json.dumps({"checks": [asdict(check) for check in checks]}, indent=1))
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            start = f"{'FAILED' if check.status == 'failed' else check.status:7}  {check.name:{width}}  "
            speed = "" if check.milliseconds is None else f"{check.milliseconds:.1f} ms, "
            line = start + speed + printable(handler.with_flags(check.detail))
            print(textwrap.fill(line, 120, subsequent_indent=" " * len(start), break_on_hyphens=False))
        print(f"\n{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    if counts["failed"]:
        raise typer.Exit(1)
