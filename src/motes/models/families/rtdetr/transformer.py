"""The hybrid encoder and the decoder layers of transformers' RT-DETR, under weight names that are Motes's own."""

import re
from collections.abc import Sequence
from itertools import pairwise
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from motes.utils.errors import MotesError, import_extra

HEADS = 8
# Each word of a stored name, which is part of the model file's format, and what transformers calls that part.
_WORDS = {
    "": "mlp|layers",
    "global": "aifi",
    "self_attention": "self_attn",
    "cross_attention": "encoder_attn",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj|value_proj",
    "output": "o_proj|out_proj|output_proj",
    "offsets": "sampling_offsets",
    "shares": "attention_weights",
    "self_norm": "self_attn_layer_norm",
    "cross_norm": "encoder_attn_layer_norm",
    "last_norm": "final_layer_norm",
    "expand": "fc1",
    "reduce": "fc2",
    "lateral": "lateral_convs",
    "top_down": "fpn_blocks",
    "shrink": "downsample_convs",
    "bottom_up": "pan_blocks",
    "blocks": "bottlenecks",
    "first": "conv1",
    "second": "conv2",
    "third": "conv3",
}
_OURS = {theirs: ours for ours, spellings in _WORDS.items() for theirs in spellings.split("|")}
_UNCHANGED = re.compile(r"\d+|encoder|decoder|conv|norm|weight|bias|running_mean|running_var|num_batches_tracked")


def stored_name(name: str) -> str:
    """Our name for a weight. A word that we do not know is refused, or files would come to depend on it."""
    words = name.split(".")
    for word in words:
        if word not in _OURS and not _UNCHANGED.fullmatch(word):
            raise MotesError(
                f"this version of transformers has a layer {word!r} that Motes does not know: update Motes"
            )
    return ".".join(filter(None, (_OURS.get(word, word) for word in words)))


class EncoderDecoder(nn.Module):
    """`encode` mixes three maps of `width` channels, and `decode` takes queries through one of `depth` layers."""

    def __init__(self, width: int, expansion: float, depth: int) -> None:
        super().__init__()
        library = _library()
        config = library.RTDetrConfig(
            encoder_hidden_dim=width,
            d_model=width,
            encoder_ffn_dim=4 * width,
            decoder_ffn_dim=4 * width,
            encoder_attention_heads=HEADS,
            decoder_attention_heads=HEADS,
            hidden_expansion=expansion,
            decoder_layers=depth,
        )
        self.encoder = library.RTDetrHybridEncoder(config)
        self.decoder = library.RTDetrDecoder(config).layers
        # transformers starts BatchNorm's scales near zero, which suits only loading trained weights over them.
        for layer in self.encoder.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
                layer.reset_parameters()
        self._names = {name: stored_name(name) for name in self.state_dict()}
        self.register_state_dict_post_hook(_to_our_names)
        self.register_load_state_dict_pre_hook(_to_their_names)

    def encode(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return list(self.encoder(list(maps)).last_hidden_state)

    def decode(
        self,
        layer: int,
        queries: Tensor,
        positions: Tensor,
        boxes: Tensor,
        memory: Tensor,
        shapes: Sequence[Sequence[int]],
        mask: Tensor | None,
    ) -> Tensor:
        """(B, Q, width) queries attend to each other, and to the (B, cells, width) memory around their (B, Q, 4) boxes.

        `shapes` are the heights and widths of the maps in the memory. `mask`, (Q, Q), is added to attention's logits.
        """
        return self.decoder[layer](
            queries,
            positions,
            reference_points=boxes[:, :, None],
            spatial_shapes_list=shapes,
            encoder_hidden_states=memory,
            encoder_attention_mask=None if mask is None else mask[None, None],
        )

    def folded(self) -> nn.Module:
        """Merge each norm into its convolution, and then the two branches of each RepVGG block."""
        for parent in list(self.encoder.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, norm_name, nn.Identity())
        for name, block in list(self.encoder.named_modules()):
            if isinstance(block, _library().RTDetrRepVggBlock):
                wide, narrow = (layer for layer in block.modules() if isinstance(layer, nn.Conv2d))
                wide.weight = nn.Parameter(wide.weight + F.pad(narrow.weight, (1, 1, 1, 1)))
                wide.bias = nn.Parameter(torch.add(wide.get_parameter("bias"), narrow.get_parameter("bias")))
                self.encoder.set_submodule(name, nn.Sequential(wide, nn.SiLU(inplace=True)))
        return self


def _library() -> ModuleType:
    import_extra("transformers", "rtdetr")
    return import_extra("transformers.models.rt_detr.modeling_rt_detr", "rtdetr")


def _to_our_names(module: Any, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    _rename(weights, prefix, module._names)


def _to_their_names(module: Any, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    _rename(weights, prefix, {ours: theirs for theirs, ours in module._names.items()})


def _rename(weights: dict[str, Tensor], prefix: str, names: dict[str, str]) -> None:
    weights.update({prefix + new: weights.pop(prefix + old) for old, new in names.items() if prefix + old in weights})
