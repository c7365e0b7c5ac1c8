"""What the trainer, the pipeline and the exporter may ask of any network.

Boxes here are rectangles: centre x, centre y, width and height in pixels of the network's input and,
for oriented networks, the angle in radians.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from motes.geometry.candidates import Candidates

IGNORED = -1
PADDING = -2


class Targets(NamedTuple):
    """The T labels of a whole batch, as one table.

    Attributes:
        images: (T,) the position in the batch of each row's image.
        rectangles: (T, 5), the angle being 0 for horizontal boxes.
        labels: (T,) a class, IGNORED for a region that teaches nothing, or PADDING for a row that means nothing.
        unlabelled: (B, classes) true for the classes that an image may show without labels, if there are any. Only a
            network with `partial_labels` is given this.
    """

    images: Tensor
    rectangles: Tensor
    labels: Tensor
    unlabelled: Tensor | None = None


class Network(nn.Module, ABC):
    """A detection network. Images are (B, bands, H, W), scaled by band, with sides that are multiples of `stride`.

    Attributes:
        capturable: whether `loss` and `scan` have fixed shapes and never wait for the device,
            so that they can be replayed as CUDA graphs.
        uncertain: whether each prediction comes with an uncertainty, from 0 to 1.
        needs_nms: whether one object gets several predictions.
        capacity: the most objects that it can find in one image. A tile that comes near that is split.
        fixed_view: whether it sees only images of the size that it was trained on, so that tiles must have that size.
        partial_labels: whether `loss` heeds `Targets.unlabelled`.
        lr_scales: the share of the learning rate for parameters whose names hold a key.
    """

    stride: int
    oriented: bool
    capturable: bool
    uncertain = False
    needs_nms = True
    capacity: int | None = None
    fixed_view = False
    partial_labels = False
    lr_scales: Mapping[str, float] = {}

    @abstractmethod
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """What is exported: rectangles (B, N, 4 or 5), scores (B, N, classes) and, if any, uncertainty (B, N)."""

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


def backbone_modules(network: nn.Module) -> list[nn.Module]:
    """The children that any module lists in its `backbone_layers` or, without such a list, calls `backbone`."""
    return [
        child
        for parent in network.modules()
        for name, child in parent.named_children()
        if name in getattr(parent, "backbone_layers", ("backbone",))
    ]


@runtime_checkable
class ModelConfig(Protocol):
    """A frozen dataclass that holds everything about a network, apart from what the dataset decides."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def build(self, bands: int, classes: int, oriented: bool = False) -> Network: ...
