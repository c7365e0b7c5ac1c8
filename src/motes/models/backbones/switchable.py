"""DetectoRS's backbone (Qiao et al. 2021): a ResNet with switchable atrous convolutions, which takes feedback."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.models.backbones.timm_backbone import TimmBackbone
from motes.nn.layout import local_mean
from motes.utils.errors import MotesError


def silent(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, bias: float = 0.0) -> nn.Conv2d:
    """A convolution whose output starts as the constant `bias`."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    assert conv.bias is not None
    nn.init.zeros_(conv.weight)
    nn.init.constant_(conv.bias, bias)
    return conv


def deformable_conv(x: Tensor, offsets: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
    """torchvision's `deform_conv2d` for a padded 3x3 kernel, in operators that ONNX has.

    `offsets` (B, 18, H', W') hold each tap's move down and then across, in cells of `x`.
    """
    batch, _, height, width = offsets.shape
    moves = offsets.float().reshape(batch, 3, 3, 2, height, width)
    steps = dilation * (torch.arange(3, device=x.device).float() - 1)
    rows, columns = (stride * torch.arange(side, device=x.device).float() for side in (height, width))
    down = moves[:, :, :, 0] + (steps.reshape(3, 1, 1, 1) + rows[:, None])
    across = moves[:, :, :, 1] + (steps.reshape(3, 1, 1) + columns)
    grid = torch.stack([(2 * across + 1) / x.shape[3] - 1, (2 * down + 1) / x.shape[2] - 1], -1)
    taps = F.grid_sample(x.float(), grid.flatten(1, 3), align_corners=False).to(x.dtype)
    return F.conv2d(taps.reshape(batch, 9 * weight.shape[1], height, width), weight.flatten(1)[..., None, None])


class SwitchableConv(nn.Module):
    """SAC: each cell blends a deformable convolution of dilation 1 with one of dilation 3 and nearly the same weights.

    It starts out computing what the 3x3 convolution `plain` does.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        inputs, outputs, self.stride = plain.in_channels, plain.out_channels, plain.stride[0]
        self.weight = plain.weight
        self.difference = nn.Parameter(torch.zeros_like(plain.weight))
        self.steering = nn.ModuleDict(
            {
                "before": silent(inputs, inputs),
                "switch": silent(inputs, 1, stride=self.stride, bias=1.0),
                "near": silent(inputs, 18, 3, self.stride),
                "far": silent(inputs, 18, 3, self.stride),
                "after": silent(outputs, outputs),
            }
        )
        self.adopt()

    def adopt(self) -> None:
        """Standardise the weights, from now on, to the mean and standard deviation that each filter has at present."""
        for name, moment in zip(("mean", "spread"), _moments(self.weight.detach()), strict=True):
            self.register_buffer(name, moment)

    def forward(self, x: Tensor) -> Tensor:
        steering = self.steering
        x = x + steering["before"](x.mean((2, 3), keepdim=True))
        local = local_mean(x, 5, 1)
        mean, spread = _moments(self.weight)
        weight = (self.weight.flatten(1) - mean[:, None]) * (self.spread / spread)[:, None] + self.mean[:, None]
        weight = weight.reshape_as(self.weight).to(self.weight.dtype)
        near = deformable_conv(x, steering["near"](local), weight, self.stride, 1)
        far = deformable_conv(x, steering["far"](local), weight + self.difference, self.stride, 3)
        y = far + steering["switch"](local) * (near - far)
        return y + steering["after"](y.mean((2, 3), keepdim=True))


class DetectoRSBackbone(TimmBackbone):
    """One of timm's ResNets. With `switchable`, SAC replaces each block's 3x3 convolution from stride 8 on."""

    def __init__(self, name: str, bands: int, frozen: bool, switchable: bool) -> None:
        from timm.models.resnet import BasicBlock, Bottleneck

        super().__init__(name, bands, frozen=frozen)
        self._bands = bands
        self._stages = [f"layer{number}" for number in (2, 3, 4)]
        blocks = [block for stage in self._stages for block in getattr(self.layers, stage, [None])]
        if not all(type(block) in (BasicBlock, Bottleneck) and block.conv2.groups == 1 for block in blocks):
            raise MotesError(f"{name} is not a plain ResNet, which the settings sac and recursive need")
        for block in blocks if switchable else ():
            block.conv2 = SwitchableConv(block.conv2)

    def forward(self, images: Tensor, feedback: Sequence[Tensor] = ()) -> list[Tensor]:
        """`feedback`, shaped like the three coarser maps, joins the shortcut of each of those stages' first block."""
        if not feedback:
            return super().forward(images)
        x, maps, fed = images, [], dict(zip(self._stages, feedback, strict=True))
        for name, layer in self.layers.items():
            x = layer[1:](_with_feedback(layer[0], x, fed[name])) if name in fed else layer(x)
            if name.startswith("layer"):
                maps.append(x)
        return maps

    def load_pretrained(self) -> None:
        plain = TimmBackbone(self.name, self._bands)
        plain.load_pretrained()
        self.layers.load_state_dict(plain.layers.state_dict(), strict=False)
        for module in self.modules():
            if isinstance(module, SwitchableConv):
                module.adopt()


def _with_feedback(block: nn.Module, x: Tensor, feedback: Tensor) -> Tensor:
    """timm registers a block's layers in the order in which they run."""
    layers = dict(block.named_children())
    shortcut = layers.pop("downsample")(x)
    *branch, activation = layers.values()
    for layer in branch:
        x = layer(x)
    return activation(x + shortcut + feedback)


def _moments(weight: Tensor) -> tuple[Tensor, Tensor]:
    filters = weight.flatten(1).float()
    return filters.mean(1), (filters.var(1) + 1e-5).sqrt()
