"""DERNet: a small YOLO-style network with frequency blocks in its backbone, neck and head."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from motes.models.one_stage.network import OneStageConfig
from motes.models.registry import Family
from motes.nn import C2PSA, CSP, LGE, LGEW, SPPF, WDG, ConvNorm, Deep, Faster, FDHead
from motes.nn.dernet.fdhead import NORM_GROUPS
from motes.nn.layout import upsample
from motes.utils.errors import MotesError


class DERNetBody(nn.Module):
    """The backbone and neck: layers 0 to 25 of the paper's Tables 8 and 10, registered in that order.

    `DERNetConfig` describes the arguments. A name's digit is its pyramid level: level n has a stride of 2^n pixels.
    """

    backbone_layers = (
        "down1",
        "down2",
        "stage2",
        "down3",
        "stage3",
        "down4",
        "stage4",
        "down5",
        "stage5",
        "pool",
        "attention",
    )

    def __init__(
        self,
        bands: int,
        down_widths: tuple[int, ...],
        stage_widths: tuple[int, ...],
        neck_widths: tuple[int, ...],
        *,
        orientations: int = 1,
        scales: int = 1,
        learnable_filters: bool = False,
        scalar_gate: bool = False,
        wavelet_kernel: int = 3,
        wavelet_levels: int = 1,
        p4: bool = False,
    ) -> None:
        super().__init__()
        down1, down2, down3, down4, down5 = down_widths
        stage2, stage3, stage4, stage5 = stage_widths
        top_down4, top_down3, top_down2, bottom_up3 = neck_widths
        wdg = partial(WDG, scalar_gate=scalar_gate)

        self.down1 = ConvNorm(bands, down1, 3, 2)
        self.down2 = ConvNorm(down1, down2, 3, 2)
        self.stage2 = CSP(down2, stage2, wdg)
        self.down3 = ConvNorm(stage2, down3, 3, 2)
        self.stage3 = CSP(down3, stage3, wdg)
        self.down4 = ConvNorm(stage3, down4, 3, 2)
        self.stage4 = CSP(down4, stage4, Deep)
        self.down5 = ConvNorm(stage4, down5, 3, 2)
        self.stage5 = CSP(down5, stage5, Deep)
        self.pool = SPPF(stage5)
        self.attention = C2PSA(stage5)

        self.enhance4 = LGE(stage5, orientations, scales, learnable_filters=learnable_filters)
        self.top_down4 = CSP(stage5 + stage4, top_down4, Faster)
        self.enhance3 = LGE(top_down4, orientations, scales, learnable_filters=learnable_filters)
        self.top_down3 = CSP(top_down4 + stage3, top_down3, Faster)
        self.enhance2 = LGEW(
            top_down3,
            orientations,
            scales,
            learnable_filters=learnable_filters,
            kernel=wavelet_kernel,
            levels=wavelet_levels,
        )
        self.top_down2 = CSP(top_down3 + stage2, top_down2, wdg)
        self.shrink3 = ConvNorm(top_down2, top_down2, 3, 2)
        self.bottom_up3 = CSP(top_down2 + top_down3, bottom_up3, Faster)
        if p4:
            self.shrink4 = ConvNorm(bottom_up3, bottom_up3, 3, 2)
            self.bottom_up4 = CSP(bottom_up3 + top_down4, top_down4, Faster)

        self.strides: tuple[int, ...] = (4, 8, 16) if p4 else (4, 8)
        self.widths: tuple[int, ...] = (top_down2, bottom_up3, top_down4)[: len(self.strides)]

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, bands, H, W), sides multiples of 32, to (B, width, H / stride, W / stride) a level, finest first."""
        c2 = self.stage2(self.down2(self.down1(images)))
        c3 = self.stage3(self.down3(c2))
        c4 = self.stage4(self.down4(c3))
        c5 = self.attention(self.pool(self.stage5(self.down5(c4))))
        p4 = self.top_down4(self.enhance4(upsample(c5)), c4)
        p3 = self.top_down3(self.enhance3(upsample(p4)), c3)
        p2 = self.top_down2(self.enhance2(upsample(p3)), c2)
        levels = [p2, self.bottom_up3(self.shrink3(p2), p3)]
        if len(self.strides) == 3:
            levels.append(self.bottom_up4(self.shrink4(levels[-1]), p4))
        return levels


@dataclass(frozen=True)
class DERNetConfig:
    """A DERNet's architecture. The defaults are DERNet-S as the paper's tables count it."""

    down_widths: tuple[int, ...] = (24, 48, 96, 160, 192)
    """Channels of the backbone's stride-2 convolutions, at strides 2 to 32."""
    stage_widths: tuple[int, ...] = (96, 160, 160, 192)
    """Channels of the backbone's stages, at strides 4 to 32."""
    neck_widths: tuple[int, ...] = (160, 96, 80, 96)
    """Channels of the neck's stages, at strides 16, 8, 4 and 8."""
    head_width: int = 96
    orientations: int = 1
    """Log-Gabor orientations, the paper's K. Its text says 2."""
    scales: int = 1
    """Log-Gabor scales, the paper's S."""
    learnable_filters: bool = False
    """Train the Log-Gabor filters, as in the paper's Appendix O."""
    scalar_gate: bool = False
    """Give WDG one gate for all channels, as Eq. 4 has it."""
    wavelet_kernel: int = 3
    """The side of WTConv's kernels. The paper's Table 18 says 5."""
    wavelet_levels: int = 1
    p4: bool = False
    """Detect at stride 16 too, as the paper's text has it."""

    def __post_init__(self) -> None:
        for name, count in (("down_widths", 5), ("stage_widths", 4), ("neck_widths", 4)):
            widths = getattr(self, name)
            if len(widths) != count or min(widths) < 8:
                raise MotesError(f"{name} must be {count} widths of at least 8, not {widths}")
        for name in ("head_width", "orientations", "scales", "wavelet_kernel", "wavelet_levels"):
            if getattr(self, name) < 1:
                raise MotesError(f"{name} must be at least 1, not {getattr(self, name)}")
        if self.head_width % NORM_GROUPS:
            raise MotesError(f"head_width must be a multiple of {NORM_GROUPS}, not {self.head_width}")
        if self.wavelet_kernel % 2 == 0:
            raise MotesError(f"wavelet_kernel must be odd, not {self.wavelet_kernel}")

    def body(self, bands: int) -> DERNetBody:
        return DERNetBody(
            bands,
            self.down_widths,
            self.stage_widths,
            self.neck_widths,
            orientations=self.orientations,
            scales=self.scales,
            learnable_filters=self.learnable_filters,
            scalar_gate=self.scalar_gate,
            wavelet_kernel=self.wavelet_kernel,
            wavelet_levels=self.wavelet_levels,
            p4=self.p4,
        )

    def head(self, body: DERNetBody, classes: int, box_channels: int, box_bias: float) -> FDHead:
        return FDHead(body.widths, self.head_width, classes, box_channels, box_bias)


DERNET_S = DERNetConfig()
DERNET_M = DERNetConfig(
    down_widths=(40, 72, 144, 240, 288),
    stage_widths=(144, 240, 240, 288),
    neck_widths=(240, 144, 120, 144),
    head_width=144,
)

PRESETS = {"dernet-s": OneStageConfig(DERNET_S, bins=16), "dernet-m": OneStageConfig(DERNET_M, bins=16)}
RECIPES: dict[str, dict[str, object]] = {
    # The paper's Table 17, with the loss weights and SGD settings that are usual for YOLO networks.
    "paper": {
        "imgsz": 640,
        "crop": 640,
        "batch": 16,
        "optimizer": "sgd",
        "lr": 0.01,
        "weight_decay": 5e-4,
        "warmup": 0.01,
        "schedule": "cosine",
        "scale_jitter": 1.5,
        "focus": 0.0,
        "iou_loss": "ciou",
        "bins": 16,
        "spacing": "even",
        "class_weight": 0.5,
        "box_weight": 7.5,
        "coder_weight": 1.5,
    },
}
FAMILY = Family("dernet", DERNetConfig, PRESETS, RECIPES)
