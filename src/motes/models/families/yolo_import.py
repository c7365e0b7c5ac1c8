"""Converts a detector that Ultralytics pickled into a network of the `yolo` family.

The file's shapes suggest a configuration. Its layers must then match ours one for one, in their kinds, wiring, settings
and shapes, so that a network which was edited in any of those is refused and does not give wrong boxes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from motes.models.families.pickles import PickledModule
from motes.models.families.yolo import YOLOBody, YOLOConfig, YOLOHead, base_detector
from motes.models.one_stage.network import OneStageConfig
from motes.nn import C2PSA, CSP, SPPF, AreaStage, ConvNorm, Deep, Residual
from motes.nn.attention import Attention, Transformer
from motes.nn.derived import Normalised

_OTHER_TASKS = {"Segment": "segmentation", "Pose": "pose", "OBB": "oriented-box", "Classify": "classification"}
_GENERATIONS: dict[str, Literal[8, 11, 12]] = {"A2C2f": 12, "C3k2": 11, "C2f": 8}
_STEM_AND_DOWNS, _STAGES = (0, 1, 3, 5, 7), (2, 4, 6, 8)


class Unsupported(Exception):
    """The message continues a sentence that starts with the file's name."""


def recognise(model: PickledModule) -> tuple[OneStageConfig, int, int]:
    """The architecture, the bands and the classes."""
    layers = model["model"].children()
    head, kinds = layers[-1], [layer.kind for layer in layers]
    if task := next((task for kind, task in _OTHER_TASKS.items() if kind in head.kind), None):
        raise Unsupported(f"is for {task} tasks")
    generation = next((number for kind, number in _GENERATIONS.items() if kind in kinds), None)
    if generation is None or head.kind != "Detect" or "one2one_cv2" in head.parts:
        raise Unsupported("is another kind of network")
    classes, class_width = head["cv3.0.2.weight"].shape[:2]
    p2 = kinds.count("Upsample") == 3
    config = YOLOConfig(
        generation,
        widths=tuple(len(layers[i]["conv.weight"]) for i in _STEM_AND_DOWNS),
        depths=tuple(len(layers[i]["m"].parts) for i in _STAGES),
        neck_depth=len(layers[-2]["m"].parts),
        nested=layers[2]["m.0"].kind == "C3k",
        layer_scale="gamma" in layers[6].parts,
        separable=head["cv3.0.0"].kind == "Sequential",
        class_width=class_width,
        p2=p2,
        coarsest=(2 if p2 else 4) * 2 ** len(head["cv3"].parts),
    )
    return (
        replace(base_detector(config), bins=len(head["cv2.0.2.weight"]) // 4),
        layers[0]["conv.weight"].shape[1],
        classes,
    )


@torch.no_grad()
def copy_weights(model: PickledModule, body: YOLOBody, head: YOLOHead) -> None:
    layers, ours = model["model"].children(), _in_their_order(body, head)
    if len(layers) != len(ours):
        raise Unsupported(f"has {len(layers)} layers, where the standard network has {len(ours)}")
    for number, (saved, (layer, sources)) in enumerate(zip(layers, ours, strict=True)):
        read = saved.settings["f"]
        _require(saved, [i + number * (i < 0) for i in ([read] if isinstance(read, int) else read)] == sources)
        _copy(saved, layer)


def _in_their_order(body: YOLOBody, head: YOLOHead) -> list[tuple[nn.Module | str, list[int]]]:
    """Each layer, or the kind of one that has no weights, with the numbers of the layers that it reads."""
    layers: list[tuple[nn.Module | str, list[int]]] = []

    def chain(*steps: nn.Module | str, beside: Sequence[int] = ()) -> int:
        for step in steps:
            layers.append((step, [len(layers) - 1, *(beside if step == "Concat" else ())]))
        return len(layers) - 1

    chain(body.stem)
    sides = [chain(down, stage) for down, stage in zip(body.downs, body.stages, strict=True)][:-1]
    merged = [chain(*body.context)]
    merged += [chain("Upsample", "Concat", stage, beside=[sides.pop()]) for stage in body.top_down]
    levels = [merged.pop()]
    for shrink, stage in zip(body.shrinks, body.bottom_up, strict=True):
        levels.append(chain(shrink, "Concat", stage, beside=[merged.pop()]))
    return [*layers, (head, levels)]


def _copy(saved: Any, ours: Any) -> None:
    if isinstance(ours, ConvNorm | Normalised):
        _copy_unit(saved, ours)
        return
    kinds, settings, parts = _counterpart(saved, ours)
    _require(saved, saved.kind in kinds and saved.parts.keys() == parts.keys())
    _require(saved, all(saved.settings.get(name, value) == value for name, value in settings.items()))
    for name, part in parts.items():
        if isinstance(part, Tensor):
            _fill(saved, part, saved[name].flatten(1) if part.ndim == 2 else saved[name])
        elif part is not None:
            _copy(saved[name], part)


def _counterpart(saved: PickledModule, ours: Any) -> tuple[Sequence[str], dict[str, object], dict[str, Any]]:
    """What `saved` must be to stand for `ours`: the kinds it may be, its settings, and our part for each of its own."""
    match ours:
        case "Concat":
            return [ours], {"d": 1}, {}
        case "Upsample":
            return [ours], {"mode": "nearest", "scale_factor": 2}, {}
        case "MaxPool2d":
            return [ours], {"kernel_size": 5}, {}
        case list() | nn.Sequential():
            return ["Sequential", "ModuleList"], {}, {str(i): part for i, part in enumerate(ours)}
        case nn.Conv2d() | nn.Linear():
            return ["Conv2d"], {}, dict(ours.named_parameters())
        case CSP():
            parts: dict[str, Any] = {"cv1": ours.split, "cv2": ours.merge, "m": [ours.block, *ours.deeper]}
            scaled = {"gamma": ours.share} if isinstance(ours, AreaStage) and ours.share is not None else {}
            return ["C2f", "C3k2"] if ours.bypassed else ["A2C2f"], {}, parts | scaled
        case Residual():
            return ["Bottleneck"], {"add": ours.shortcut}, {"cv1": ours.first, "cv2": ours.second}
        case Deep():
            return ["C3k"], {}, {"cv1": ours.enter, "cv2": ours.bypass, "cv3": ours.merge, "m": ours.blocks}
        case SPPF():
            return ["SPPF"], {"n": 3, "add": False}, {"cv1": ours.reduce, "cv2": ours.merge, "m": "MaxPool2d"}
        case C2PSA() if saved.kind != "PSABlock":  # Ours holds the layers of its first block itself.
            return ["C2PSA"], {}, {"cv1": ours.split, "cv2": ours.merge, "m": [ours, *ours.deeper]}
        case C2PSA() | Transformer():
            mlp = "ffn" if saved.kind == "PSABlock" else "mlp"
            return ["PSABlock", "ABlock"], {"add": True}, {"attn": ours.attention, mlp: [ours.expand, ours.reduce]}
        case Attention():
            parts = {"qkv": ours.project, "proj": ours.restore, "pe": ours.position}
            return ["Attention", "AAttn"], {"num_heads": ours.heads, "area": ours.areas}, parts
        case _:
            boxes, classes = _branches(ours.box_towers, ours.regressors), _branches(ours.class_towers, ours.classifiers)
            # "dfl" holds the numbers 0 to 15.
            return ["Detect"], {}, {"cv2": list(boxes), "cv3": list(classes), "dfl": None}


def _branches(towers: Any, last_layers: Any) -> Iterator[list[Any]]:
    for tower, last in zip(towers, last_layers, strict=True):
        yield [*tower, last] if len(tower) == 2 else [tower[:2], tower[2:], last]


def _copy_unit(saved: PickledModule, ours: Any) -> None:
    """A convolution, its norm and its activation. A fused one has a bias and no norm, and some others have both."""
    _require(saved, saved.kind in ("Conv", "DWConv") and {"conv", "act"} == saved.parts.keys() - {"bn"})
    conv, norm = saved["conv"], ours.norm
    _require(saved["act"], saved["act"].kind == type(ours.activation).__name__)
    shape = ("stride", "padding", "dilation", "groups", "padding_mode")
    _require(conv, conv.kind == "Conv2d" and all(conv.settings[name] == getattr(ours.conv, name) for name in shape))
    _fill(conv, ours.conv.weight, conv["weight"])
    eps = 0.0
    if "bn" in saved.parts:
        eps = saved["bn"].settings["eps"]
        _require(saved["bn"], saved["bn"].kind in ("BatchNorm2d", "SyncBatchNorm"))
        for name in ("weight", "bias", "running_mean", "running_var"):
            _fill(saved["bn"], getattr(norm, name), saved["bn"][name])
    norm.weight *= ((norm.running_var + norm.eps) / (norm.running_var + eps)).sqrt()
    if "bias" in conv.parts:
        norm.running_mean -= _fill(conv, torch.empty_like(norm.bias), conv["bias"])


def _fill(owner: PickledModule, ours: Tensor, theirs: Tensor) -> Tensor:
    _require(owner, ours.shape == theirs.shape and theirs.is_floating_point())
    if not ours.copy_(theirs).isfinite().all():
        raise Unsupported(f"has weights that are infinite or not numbers, in {owner.place}")
    return ours


def _require(saved: PickledModule, holds: bool) -> None:
    if not holds:
        raise Unsupported(f"differs from the standard network at {saved.place} ({saved.kind})")
