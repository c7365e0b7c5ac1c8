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
OTHER_CLASSES = "*"
_CLASS_SIZE = re.compile(r"([^=]+)= *(\d*[.,]?\d+(?:e-\d+)? *\w*) *(?:[,;]|$)")

type PointSize = float | str | Mapping[str, float | str]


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
    point_size: PointSize | None = None
    unlabelled: Literal["skip", "background"] | None = None
    stored_pixels: bool | None = None

    def __post_init__(self) -> None:
        if self.classes is not None and (isinstance(self.classes, str) or not self.classes):
            raise MotesError(f"`classes` must be a list of one or more names, not {self.classes!r}")
        if self.gsd is not None and not _GSD_RANGE[0] <= self.gsd <= _GSD_RANGE[1]:
            raise MotesError(f"`gsd` is a pixel's side in metres, such as 0.05, which {self.gsd:g} cannot be")
        for size in self.point_sizes.values():
            Length.parse(size)
        if self.unlabelled not in (None, "skip", "background"):
            raise MotesError(f"`unlabelled` is skip or background, not {self.unlabelled!r}")

    @property
    def named_labels(self) -> list[str | os.PathLike[str]]:
        return [self.labels] if isinstance(self.labels, str | os.PathLike) else list(self.labels or ())

    @property
    def point_sizes(self) -> Mapping[str, float | str]:
        """`point_size` by class. OTHER_CLASSES stands for every class that is not named."""
        if (given := self.point_size) is None or isinstance(given, Mapping):
            return given or {}
        if "=" not in str(given):
            return {OTHER_CLASSES: given}
        pairs = _CLASS_SIZE.findall(text := str(given).strip())
        if _CLASS_SIZE.sub("", text) or len(sizes := {name.strip(): size for name, size in pairs}) < len(pairs):
            raise MotesError(f"`point_size` gives each class one size, as in adult=20,chick=8, not {text!r}")
        return sizes

    def point_size_of(self, name: str) -> float | str | None:
        """The size for a class of the label files, which may be given under its name before or after `rename`."""
        sizes = {loose(own): size for own, size in self.point_sizes.items()} | dict(self.point_sizes)
        keys = (key for own in self._names(name) for key in (own, loose(own)))
        return next((sizes[key] for key in (*keys, OTHER_CLASSES) if key in sizes), None)

    def _names(self, name: str) -> list[str]:
        return [name, *(new for old, new in (self.rename or {}).items() if loose(old) == loose(name))]

    def may_keep(self, name: str) -> bool:
        """False only for a class of the label files that `classes` is sure to leave out."""
        names = self._names(name)
        if self.classes is None:
            return True
        return not set(map(loose, names)).isdisjoint(map(loose, [*self.classes, *rejoined(self.classes, names)]))


DEFAULT_OPTIONS = LabelOptions()
