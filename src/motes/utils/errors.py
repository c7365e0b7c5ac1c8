"""Errors that the user can fix.

A message names a parameter as Python spells it, in backticks: "raise `threshold`", "pass `overwrite=True`". The
command line rewrites these as its own flags, in errors and in log messages alike.
"""

import difflib
import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

# Required libraries that the small install for exported models leaves out.
FULL_INSTALL = {
    "onnxscript",
    "tensorboardX",
    "torchcodec",
    "huggingface_hub",
    "jinja2",
    "markupsafe",
    "matplotlib",
    "scipy",
    "timm",
    "torch",
    "torchvision",
}
# `name` or `name=value`.
PARAMETER = re.compile(r"`([a-z_][a-z0-9_]*)(?:=([^`]+))?`")


class MotesError(Exception):
    """A mistake in the input. The message is one line that names the cause."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the message mentions, in order."""
        return tuple(match[1] for match in PARAMETER.finditer(str(self)))


class ImageError(MotesError):
    """One image cannot be used. A job over many images reports it and continues."""


class NoLabels(MotesError):
    """A folder holds images, but no labels."""


class NothingRead(MotesError):
    """Every input failed, and each failure has been reported already."""


class TooManyDetections(MotesError):
    """At the given threshold a model sees so many classes everywhere that the boxes would not fit in memory."""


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


@contextmanager
def explaining_missing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := str(error.name).partition(".")[0]) not in FULL_INSTALL:
            raise
        advice = "use a model that was exported to ONNX" if library == "torch" else f"run `pip install {library}`"
        raise MotesError(f"this needs {library}: {advice}, or install all of Motes with `pip install .`") from error
