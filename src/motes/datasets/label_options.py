"""How a user wants a dataset's labels to be read."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

from motes.datasets.names import loose, rejoined
from motes.utils.errors import MotesError

# From an electron microscope to a weather satellite.
_GSD_RANGE = (1e-10, 1e4)
METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "microns": 1e-6, "\N{GREEK SMALL LETTER MU}m": 1e-6}


class Length(NamedTuple):
    """In metres if `on_ground`, and otherwise in pixels."""

    value: float
    on_ground: bool

    @classmethod
    def parse(cls, text: float | str) -> Self:
        found = re.fullmatch(r"(\d*[.,]?\d+(?:e-\d+)?) *(\w*)", str(text).strip().casefold())
        if found and found[2] in ("", "px", *METRES) and (value := float(found[1].replace(",", "."))):
            return cls(value * METRES.get(found[2], 1), found[2] in METRES)
        raise MotesError(f"`point_size` is a width above 0, in pixels (12) or on the ground (1.5m), not {text!r}")


class FileLayer(NamedTuple):
    """A file and, if it was named as FILE:LAYER, one of its layers."""

    file: Path
    layer: str | None = None

    @classmethod
    def find(cls, given: str | os.PathLike[str], dataset: Path) -> Self:
        """A relative path may start at the working folder or at the dataset's. The file may not exist."""
        text = os.path.expanduser(given)  # noqa: PTH111 - never raises
        split = re.fullmatch(r"(.*\.gpkg):(.+)", text, re.I)
        file, layer = (Path(split[1]), split[2]) if split else (Path(text), None)
        return cls(dataset / file if not file.exists() and (dataset / file).exists() else file, layer)

    def is_file(self, path: str) -> bool:
        return Path(path).resolve() == self.file.resolve()


@dataclass(frozen=True)
class LabelOptions:
    """The keyword arguments of `open_dataset`, where they are described."""

    classes: Sequence[str] | None = None
    rename: Mapping[str, str] | None = None
    label_field: str | None = None
    labels: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None
    oriented: bool | None = None
    area: str | os.PathLike[str] | None = None
    gsd: float | None = None
    point_size: float | str | None = None
    unlabelled: Literal["skip", "background"] | None = None
    stored_pixels: bool | None = None

    def __post_init__(self) -> None:
        if self.classes is not None and (isinstance(self.classes, str) or not self.classes):
            raise MotesError(f"`classes` must be a list of one or more names, not {self.classes!r}")
        if self.gsd is not None and not _GSD_RANGE[0] <= self.gsd <= _GSD_RANGE[1]:
            raise MotesError(f"`gsd` is a pixel's side in metres, such as 0.05, which {self.gsd:g} cannot be")
        if self.point_size is not None:
            Length.parse(self.point_size)
        if self.unlabelled not in (None, "skip", "background"):
            raise MotesError(f"`unlabelled` is skip or background, not {self.unlabelled!r}")

    @property
    def named_labels(self) -> list[str | os.PathLike[str]]:
        return [self.labels] if isinstance(self.labels, str | os.PathLike) else list(self.labels or ())

    def may_keep(self, name: str) -> bool:
        """False only for a class of the label files that `classes` is sure to leave out."""
        names = [name, *(new for old, new in (self.rename or {}).items() if loose(old) == loose(name))]
        if self.classes is None:
            return True
        return not set(map(loose, names)).isdisjoint(map(loose, [*self.classes, *rejoined(self.classes, names)]))


DEFAULT_OPTIONS = LabelOptions()
