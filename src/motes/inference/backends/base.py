"""The interface between the pipeline and the library that runs a network."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import cv2
import numpy as np

from motes.checkpoint.card import ModelCard
from motes.geometry.arrays import Array
from motes.geometry.candidates import Candidates
from motes.inference.config import BackendName
from motes.inference.normalize import FARTHEST, scaling
from motes.inference.tiling import Tile
from motes.io.reader import ImageReader
from motes.utils.errors import MotesError
from motes.utils.fast_paths import Precision

if TYPE_CHECKING:
    from motes.models.network import Network


class Loaded(NamedTuple):
    """A tile's pixels (bands, H, W), not yet normalised. `full_scale` is the value of white in its image."""

    tile: Tile
    pixels: Array
    full_scale: float


@dataclass(frozen=True, kw_only=True)
class BackendInfo:
    """What the pipeline needs to know about a network and its device.

    Attributes:
        stride: the height and width of a batch are multiples of this.
        tile: an image with more pixels than a square of this side is tiled.
        batch_pixels: tiles of one shape are batched up to this many pixels.
        accelerated: whether the device runs a batch while the CPU goes on, and decodes JPEGs.
        uncertain, needs_nms, capacity: as the `Network` declares them.
    """

    name: BackendName = "torch"
    device: str = "cpu"
    stride: int = 32
    tile: int = 2048
    batch_pixels: int = 2**18
    accelerated: bool = False
    uncertain: bool = False
    needs_nms: bool = True
    capacity: int | None = None

    @classmethod
    def of(cls, network: Network) -> Self:
        return cls(
            stride=network.stride, uncertain=network.uncertain, needs_nms=network.needs_nms, capacity=network.capacity
        )


class Backend(ABC):
    """Runs a network on batches of tiles. A subclass that works on NumPy arrays needs only `info` and `submit`."""

    info = BackendInfo()
    # The most pixels that memory can hold in one batch. The pipeline lowers this when memory runs out.
    max_pixels = math.inf

    @abstractmethod
    def submit(self, batch: Array, threshold: float) -> Callable[[], Candidates]:
        """Start the network on a batch. Calling the result waits for the boxes that score at least `threshold`."""

    def make_batch(self, tiles: Sequence[Loaded], card: ModelCard, precision: Precision | None = None) -> Array:
        """Normalise and resize tiles of one shape into (B, bands, H, W). The padding is zero, each band's mean."""
        if precision not in (None, "float32"):
            raise MotesError(f"`precision={precision!r}` needs a .safetensors model and the torch backend")
        batch = np.zeros((len(tiles), card.bands, *tiles[0].tile.shape[::-1]), np.float32)
        for slot, (tile, pixels, full_scale) in zip(batch, tiles, strict=True):
            fill_with_opencv(slot[:, : tile.size[1], : tile.size[0]], np.asarray(pixels), *scaling(card, full_scale))
        return batch

    def upload(self, pixels: np.ndarray) -> Array:
        """A tile's (H, W, bands) pixels as (bands, H, W) on the device. Reading threads call this."""
        return pixels.transpose(2, 0, 1)

    def decode(self, images: Sequence[ImageReader]) -> Sequence[Array | None]:
        """If `accelerated`, whole images as (bands, H, W) on the device. The CPU reads those that are None."""
        return [None] * len(images)


def fill_with_opencv(slot: np.ndarray, pixels: np.ndarray, gain: np.ndarray, offset: np.ndarray) -> None:
    """Normalise `pixels` and enlarge them into `slot`. Tiles that must shrink were shrunk when they were read."""
    for target, band, factor, shift in zip(slot, pixels, gain, offset, strict=True):
        with np.errstate(over="ignore"):
            scaled = band * factor
        scaled += shift
        if pixels.dtype.kind == "f":
            scaled.clip(-FARTHEST, FARTHEST, out=scaled)
        cv2.resize(scaled, target.shape[::-1], target, interpolation=cv2.INTER_LINEAR)
