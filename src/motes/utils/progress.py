"""A progress bar on standard error, which becomes an occasional line where that is not a terminal."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

logger = logging.getLogger(__name__)

_LINE_EVERY_SECONDS = 30


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, float | None, str], None]]:
    """Yields a function of the share done, the seconds left if known, and a note."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    last_line = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not live, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)

        def update(done: float, seconds_left: float | None, note: str) -> None:
            nonlocal last_line
            text = note if seconds_left is None else f"{timedelta(seconds=max(0, round(seconds_left)))} left, {note}"
            bar.update(task, completed=done, description=text)
            if not live and time.monotonic() - last_line >= _LINE_EVERY_SECONDS:
                last_line = time.monotonic()
                logger.info("%s: %.0f%%, %s", title, 100 * done, text)

        yield update
