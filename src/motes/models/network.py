"""What the trainer, the pipeline and the exporter may ask of any network.

Boxes here are rectangles: centre x, centre y, width and height in pixels of the network's input and,
for oriented networks, the angle in radians.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

IGNORED = -1
PADDING = -2


class Targets(NamedTuple):
    """The T labels of a whole batch, as one table.

    Attributes:
        images: (T,) the position in the batch of each row's image.
        rectangles: (T, 5), the angle being 0 for horizontal boxes.
        labels: (T,) a class, IGNORED for a region that teaches nothing, or PADDING for a row that means nothing.
    """

    images: Tensor
    rectangles: Tensor
    labels: Tensor


class Candidates(NamedTuple):
    """N scored rectangles of a whole batch, before suppression: (N,), (N, 4 or 5), (N,) and (N,)."""

    images: Tensor
    rectangles: Tensor
    scores: Tensor
    labels: Tensor


class Network(nn.Module, ABC):
    """A detection network. Images are (B, bands, H, W), scaled by band, with sides that are multiples of `stride`.

    Attributes:
        capturable: whether `loss` and `scan` have fixed shapes and never wait for the device,
            so that they can be replayed as CUDA graphs.
    """

    stride: int
    oriented: bool
    capturable: bool

    @abstractmethod
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Every prediction: rectangles (B, N, 4 or 5) and scores (B, N, classes). This is what is exported."""

    @abstractmethod
    def scan(self, images: Tensor) -> Sequence[Tensor]:
        """The costly part of prediction, whose shapes depend on the images' shape alone."""

    @abstractmethod
    def candidates(self, scanned: Sequence[Tensor], threshold: float) -> Candidates:
        """The predictions of `forward` that score at least `threshold`, from the result of `scan`."""

    @abstractmethod
    def loss(self, images: Tensor, targets: Targets, progress: Tensor) -> dict[str, Tensor]:
        """Named scalar terms whose sum is minimised. `progress` runs from 0 to 1 over the training."""

    @abstractmethod
    def compile_training(self, whole: bool) -> None:
        """Compile the parts of `loss` that are quick to compile or, with `whole`, the layers too."""
