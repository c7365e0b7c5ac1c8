"""RT-DETR (Zhao et al. 2024): the best cells of an encoder become queries, and a decoder makes one object of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from motes.geometry.candidates import Candidates, candidates_above
from motes.models.families.common import STAGE_STRIDES, ReplaceableBackbone, check_stages
from motes.models.families.rtdetr.labels import Labels, Noised
from motes.models.families.rtdetr.loss import SetLoss, match
from motes.models.families.rtdetr.transformer import EncoderDecoder
from motes.models.network import Network, Targets
from motes.models.plugins import Plugins
from motes.nn import ConvNorm
from motes.nn.d2fm.encoder import D2FM, D2FMConfig
from motes.utils.errors import MotesError

# The side of a finest cell's first box, as a fraction of the image's. It doubles with each level.
_ANCHOR = 0.05
# A score of 1%.
_PRIOR_LOGIT = -4.6


@dataclass(frozen=True)
class RTDETRConfig(SetLoss):
    """The defaults are RT-DETR-R18.

    Attributes:
        backbone: A network of timm's. `wdg` needs a ResNet.
        hidden: The channels of the encoder and the decoder.
        expansion: The fraction of them inside the encoder's fusion blocks.
        queries: The most objects in a tile.
        denoising: The most pairs of denoising queries for a training crop.
        wdg_strides: The stages of the backbone whose blocks, but for the first, `wdg` replaces.
    """

    backbone: str = "resnet18d"
    hidden: int = 256
    expansion: float = 0.5
    decoder_depth: int = 3
    queries: int = 300
    denoising: int = 100
    plugins: Plugins = field(default_factory=Plugins)
    wdg_strides: tuple[int, ...] = STAGE_STRIDES
    encoding: D2FMConfig = field(default_factory=D2FMConfig)

    def __post_init__(self) -> None:
        if self.hidden not in (32, 64, 128, 256, 512):
            raise ValueError("hidden must be 32, 64, 128, 256 or 512")
        ranges = {"expansion": (0.125, 2), "decoder_depth": (1, 12), "queries": (4, 3000), "denoising": (0, 1000)}
        for name, (least, most) in (
            ranges | dict.fromkeys(["class_weight", "box_weight", "l1_weight"], (0, 1000))
        ).items():
            if not least <= getattr(self, name) <= most:
                raise ValueError(f"{name} must be from {least} to {most}")
        check_stages(self.wdg_strides)

    def build(self, bands: int, classes: int, oriented: bool = False) -> Network:
        if oriented:
            raise MotesError("RT-DETR finds horizontal boxes only: for oriented ones, take rtmdet-r2-t or mote-s")
        return RTDETR(self, bands, classes)


class Memory(NamedTuple):
    """The encoder's cells, (B, cells, hidden), the heights and widths of its maps, and the Q cells that it chose."""

    cells: Tensor
    shapes: list[tuple[int, int]]
    queries: Tensor
    logits: Tensor
    box_logits: Tensor


class RTDETR(Network):
    """Inside, a box is its centre and size in fractions of the image, and always in float32."""

    stride = 32
    oriented = False
    # Matching is done on the CPU.
    capturable = False
    needs_nms = False
    fixed_view = True

    def __init__(self, config: RTDETRConfig, bands: int, classes: int) -> None:
        super().__init__()
        self.config, self.capacity, width = config, config.queries, config.hidden
        transformer = EncoderDecoder(width, config.expansion, config.decoder_depth)
        self.backbone = _backbone(config, bands)
        self.project = nn.ModuleList(
            nn.Sequential(ConvNorm(channels, width, activate=False), config.plugins.enhancer(width))
            for channels in self.backbone.widths[1:]
        )
        self.transformer = transformer
        self.d2fm = D2FM([width] * 3, config.encoding)
        self.remember = nn.ModuleList(ConvNorm(width, width, activate=False) for _ in range(3))
        self.gate = config.plugins.gate(width)
        self.propose = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.position = _perceptron(4, 2 * width, width)
        self.class_queries = nn.Embedding(classes, width)
        # The first of each serves the encoder, and the others a decoder layer each.
        layers = range(1 + config.decoder_depth)
        self.classifiers = nn.ModuleList(nn.Linear(width, classes) for _ in layers)
        self.regressors = nn.ModuleList(_perceptron(width, width, width, 4) for _ in layers)
        for classifier, regressor in zip(self.classifiers, self.regressors, strict=True):
            nn.init.constant_(classifier.get_parameter("bias"), _PRIOR_LOGIT)
            for last in list(regressor.parameters())[-2:]:
                nn.init.zeros_(last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        memory = self._encode(images)
        queries, boxes = self._decode(memory, memory.queries, memory.box_logits.sigmoid())
        sides = images.shape[3], images.shape[2]
        rectangles = torch.stack([boxes[-1][..., column] * sides[column % 2] for column in range(4)], -1)
        return rectangles, self.classifiers[-1](queries[-1]).float().sigmoid()

    def scan(self, images: Tensor) -> Sequence[Tensor]:
        return self.forward(images)

    def candidates(self, scanned: Sequence[Tensor], threshold: float) -> Candidates:
        return candidates_above(scanned, threshold)

    def loss(self, images: Tensor, targets: Targets, progress: Tensor) -> dict[str, Tensor]:
        labels = Labels.of(targets, len(images), *images.shape[2:])
        noised = Noised.of(labels, self.config.denoising, self.class_queries.num_embeddings)
        extra, restored = noised.real.shape[1], max(1, int((noised.matches >= 0).sum()))
        labels, noised = labels.to(images.device), noised.to(images.device)

        memory = self._encode(images)
        proposed = memory.box_logits.sigmoid()
        queries = torch.cat([self.class_queries(noised.classes) * noised.real[..., None], memory.queries.detach()], 1)
        starts = torch.cat([noised.boxes, proposed.detach()], 1)
        decoded, refined = self._decode(memory, queries, starts, noised.mask(proposed.shape[1]))
        logits = torch.stack([self.classifiers[1 + layer](x) for layer, x in enumerate(decoded)]).float()
        boxes = torch.stack(refined)

        found = torch.cat([memory.logits[None], logits[:, :, extra:]]), torch.cat([proposed[None], boxes[:, :, extra:]])
        class_loss, box_loss = self.config.terms(*found, match(*found, labels), labels)
        denoised = self.config.terms(logits[:, :, :extra], boxes[:, :, :extra], noised.matches, labels, noised.real)
        objects = max(1, sum(labels.counts))
        return {"class": class_loss / objects, "box": box_loss / objects, "denoising": torch.add(*denoised) / restored}

    def compile_training(self, whole: bool) -> None:
        """The number of queries changes from step to step, so only the backbone has fixed shapes worth compiling."""
        if whole:
            self.backbone.compile(dynamic=False)

    def _encode(self, images: Tensor) -> Memory:
        maps = [project(x) for project, x in zip(self.project, self.backbone(images)[1:], strict=True)]
        maps = [
            remember(x) for remember, x in zip(self.remember, self.d2fm(self.transformer.encode(maps)), strict=True)
        ]
        cells = _flattened(maps)
        proposals = self.propose(_flattened([self.gate(maps[0]), *maps[1:]]) if self.config.plugins.fdhead else cells)
        logits = self.classifiers[0](proposals).float()
        # Slicing a full order also serves an image with fewer cells than queries, in an exported graph too. Back in
        # the order of the cells, the rows do not change places when two scores differ by a rounding error.
        best = logits.amax(2).argsort(dim=1, descending=True)[:, : self.config.queries].sort(dim=1).values
        queries, logits = (x.gather(1, best[..., None].expand(-1, -1, x.shape[2])) for x in (proposals, logits))
        anchors = torch.cat([_anchors(x, _ANCHOR * 2**level) for level, x in enumerate(maps)])
        box_logits = self.regressors[0](queries).float() + _logit(anchors[best])
        return Memory(cells, [(x.shape[2], x.shape[3]) for x in maps], queries, logits, box_logits)

    def _decode(
        self, memory: Memory, queries: Tensor, boxes: Tensor, mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The queries and their boxes after each layer. A box's loss reaches its own layer and the one before."""
        decoded, refined = [], []
        for layer in range(self.config.decoder_depth):
            seen = boxes.detach().to(self.class_queries.weight.dtype)
            queries = self.transformer.decode(layer, queries, self.position(seen), seen, *memory[:2], mask)
            change = self.regressors[1 + layer](queries).float()
            decoded.append(queries)
            refined.append((change + _logit(boxes)).sigmoid())
            boxes = (change + _logit(boxes.detach())).sigmoid()
        return decoded, refined


def _backbone(config: RTDETRConfig, bands: int) -> ReplaceableBackbone:
    backbone = ReplaceableBackbone(config.backbone, bands)
    for number, (stride, width) in enumerate(zip(STAGE_STRIDES, backbone.widths, strict=True), 1):
        if config.plugins.wdg and stride in config.wdg_strides:
            blocks = getattr(backbone.layers, f"layer{number}", None)
            if not isinstance(blocks, nn.Sequential):
                raise MotesError(f"wdg needs a ResNet for a backbone, not {config.backbone}")
            # A gate is as narrow inside as the block that it replaces.
            backbone.replace_with_wdg(blocks, 1, width, 1 / getattr(blocks[0], "expansion", 1))
    return backbone


def _perceptron(*widths: int) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


def _flattened(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.flatten(2).transpose(1, 2) for x in maps], 1)


def _anchors(like: Tensor, size: float) -> Tensor:
    """(H W, 4) a square at the centre of each cell of a (B, C, H, W) map."""
    y, x = ((torch.arange(side, device=like.device).float() + 0.5) / side for side in like.shape[2:])
    y, x = torch.meshgrid(y, x, indexing="ij")
    return torch.stack([x, y, *[torch.full_like(x, size)] * 2], -1).flatten(0, 1)


def _logit(shares: Tensor) -> Tensor:
    return torch.log(shares.clamp(min=1e-5) / (1 - shares).clamp(min=1e-5))
