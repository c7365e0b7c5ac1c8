"""Additions from other installed packages."""

import logging
from collections.abc import Callable
from importlib.metadata import entry_points

logger = logging.getLogger(__name__)


def load_plugins[T](group: str, what: str, kind: type[T], register: Callable[[T], None]) -> None:
    """Register what each entry point of a group names, which must be a `kind`. Messages call it `what`."""
    for entry in entry_points(group=group):
        try:
            if not isinstance(plugin := entry.load(), kind):
                raise TypeError(f"expected a {kind.__name__}")
            register(plugin)
        except Exception as error:  # Another package's code, whose failure should not stop the rest of Motes.
            logger.warning("cannot load the %s %s (%s): %s", what, entry.name, entry.value, error)
