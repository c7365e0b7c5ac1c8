"""A progress bar on standard error, which becomes an occasional line where that is not a terminal."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

logger = logging.getLogger(__name__)

_LINE_EVERY_SECONDS = 30


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float | None, float | None, str], None]]:
    """Yields a function of the fraction done and the seconds left, where they are known, and a note."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    last_line = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not live, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)

        def update(done: float | None, seconds_left: float | None, note: str) -> None:
            nonlocal last_line
            text = note if seconds_left is None else f"{timedelta(seconds=max(0, round(seconds_left)))} left, {note}"
            bar.update(task, total=None if done is None else 1, completed=done, description=text)
            if not live and time.monotonic() - last_line >= _LINE_EVERY_SECONDS:
                last_line = time.monotonic()
                logger.info("%s: %s", title, text if done is None else f"{done:.0%}, {text}")

        yield update
