"""Failures that the user can put right."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class MotesError(Exception):
    """A mistake in the input. The message is one line that names the cause."""


class ImageError(MotesError):
    """One image cannot be used. A job over many images names it and goes on."""


class NoLabels(MotesError):
    """A folder holds images, but no labels."""


class NothingRead(MotesError):
    """Every input failed, and each has been named already."""


class TooManyDetections(MotesError):
    """A model sees many classes everywhere at the threshold given, which no memory would hold."""


def unknown(kind: str, name: object, known: Iterable[str]) -> MotesError:
    """The error for a name that is not among `known`."""
    choices = list(known)
    closest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" (did you mean {closest[0]!r}?)" if closest else ""
    return MotesError(f"unknown {kind} {name!r}{hint}; choose from: {', '.join(choices)}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        advice = f'run `pip install ".[{extra}]"` in a clone of Motes, or `pip install "motes[{extra}] @ ITS_URL"`'
        raise MotesError(f"this needs {module}: {advice}") from error
