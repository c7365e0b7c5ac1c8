"""The settings of prediction. This module loads no heavy library, because the command line reads its defaults."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypedDict

from motes.utils.arguments import checked
from motes.utils.errors import MotesError
from motes.utils.fast_paths import Precision

type BackendName = Literal["torch", "onnx", "openvino"]

MAX_SCALE = 16.0
_TILE_SIZES = range(128, 16385)
# With less, a small object on a seam would be cut by both of its tiles.
_MIN_TILE_OVERLAP = 32


class FixedTiling(NamedTuple):
    """A benchmark's slicing, in source pixels. The last tile moves inward, and NMS at `merge_iou` joins the tiles."""

    side: int
    overlap: int
    merge_iou: float


FIXED_TILINGS = {"soda": FixedTiling(800, 150, 0.5), "dota": FixedTiling(1024, 200, 0.3)}


@checked
@dataclass(frozen=True, kw_only=True)
class PredictConfig:
    """How to predict. Functions that take a `config` also take each setting as a keyword, which overrides it.

    Attributes:
        threshold: the lowest score to keep. By default each class has the threshold that was tuned on validation.
        classes: the names or indices of the classes to keep. None keeps all classes, and an empty list keeps none.
        scale: resize images by this factor. The default is the scale that the model was trained at.
        gsd: ground sample distance in metres per pixel, for images without a georeference.
        tile: the largest tile's side in pixels after resizing, or "soda" or "dota" for those benchmarks' slicing.
        tile_overlap: pixels that neighbouring tiles share. The default is 192, or half of a smaller tile.
        nms_iou: NMS removes a box whose IoU with a better box of its class is above this.
        box_voting: replace each box by the score-weighted mean of itself and the boxes that it suppressed.
        multi_label: skip class-agnostic NMS, so that an object can have several classes. The default is off, except
            in evaluation, because mAP rewards the extra boxes.
        precision: the number format in which torch runs the network. The default is float16 on CUDA, else float32.
    """

    threshold: float | None = None
    classes: str | int | Collection[str | int] | None = None
    scale: float | None = None
    gsd: float | None = None
    tile: int | str | None = None
    tile_overlap: int | None = None
    nms_iou: float = 0.5
    box_voting: bool = True
    multi_label: bool | None = None
    precision: Precision | None = None

    def __post_init__(self) -> None:
        if self.classes is not None:  # As a tuple, so that configs can be compared and hashed.
            several = isinstance(self.classes, Collection) and not isinstance(self.classes, str)
            object.__setattr__(self, "classes", tuple(self.classes) if several else (self.classes,))  # type: ignore[arg-type]
        if isinstance(self.tile, str) and self.tile.isdecimal():
            object.__setattr__(self, "tile", int(self.tile))
        rules = {
            "threshold": (0 <= (self.threshold or 0) <= 1, "from 0 to 1"),
            "nms_iou": (0 <= self.nms_iou <= 1, "from 0 to 1"),
            "scale": (self.scale is None or 0 < self.scale <= MAX_SCALE, f"above 0 and at most {MAX_SCALE:g}"),
            "gsd": (self.gsd is None or 0 < self.gsd < math.inf, "above 0 metres per pixel"),
            "tile": (
                self.tile in (None, *FIXED_TILINGS) or self.tile in _TILE_SIZES,
                f"from {_TILE_SIZES[0]} to {_TILE_SIZES[-1]} pixels, or {' or '.join(FIXED_TILINGS)}",
            ),
            "tile_overlap": (
                self.tile_overlap is None or self.tile_overlap >= _MIN_TILE_OVERLAP,
                f"at least {_MIN_TILE_OVERLAP} pixels",
            ),
        }
        for name, (valid, rule) in rules.items():
            if not valid:
                raise MotesError(f"`{name}` must be {rule}, not {getattr(self, name)!r}")


class OtherSettings(TypedDict, total=False):
    """The fields of `PredictConfig` as keyword arguments, for functions that declare `threshold` themselves."""

    classes: str | int | Collection[str | int] | None
    scale: float | None
    gsd: float | None
    tile: int | str | None
    tile_overlap: int | None
    nms_iou: float
    box_voting: bool
    multi_label: bool | None
    precision: Precision | None


class PredictSettings(OtherSettings, total=False):
    """All the fields of `PredictConfig` as keyword arguments."""

    threshold: float | None


def with_settings(config: PredictConfig | None, settings: PredictSettings | OtherSettings) -> PredictConfig:
    """`config`, or the defaults, with the given keywords in place of its own values."""
    return replace(config or PredictConfig(), **settings)
