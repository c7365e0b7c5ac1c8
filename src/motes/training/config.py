"""How to train: the settings, their named sets, and changing them by key."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from motes.checkpoint import compat
from motes.models import registry
from motes.training.yolo_settings import YOLO_SETTINGS
from motes.utils.errors import MotesError, unknown

T = TypeVar("T")


@dataclass(frozen=True)
class TrainConfig:
    """None means: chosen from the data, the device and the budget.

    Attributes:
        scale: the factor by which images are enlarged.
        imgsz: resize every image to this longer side instead, and count an epoch in images.
        crop, batch: the side of a training crop in the network's pixels, and the crops a step.
        epochs: the budget, if the command names none.
        pretrained: whether a preset starts from trained weights: the bundled ones if it has their layers, and
            otherwise its backbone's ImageNet weights. Those are downloaded, so only on request.
        lr: the peak learning rate.
        backbone_lr_scale: the share of that rate at which the backbone learns.
        momentum: of SGD.
        clip_grad: the largest norm of the gradient.
        weight_decay: weight decay of kernels and matrices.
        warmup: the share of training over which the rate rises.
        schedule: "linear" holds the rate and lowers it over the last 60%; "cosine" lowers it throughout; "steps"
            divides it by ten at each share of the training in `drops`.
        ema_window: the share of the steps so far over which the saved weights are averaged.
        scale_jitter: crops are up to this many times larger or smaller than the model's scale.
        mosaic: the share of crops that join pieces of four images.
        focus: the share of pieces placed on an object. The others lie anywhere, and teach the background.
        balance: how objects are drawn for those pieces: at 0 each alike, at 1 each class alike.
        flip: mirror half the pieces. Turn it off where left and right are classes.
        upright: whether images have a top. If not, pieces also take quarter turns. Georeferenced rasters have none.
        degrees: pieces turn by up to this many degrees either way.
        colour: the strength of changes to contrast, brightness, saturation and tint.
        cache_mb: megabytes of decoded images kept on the device.
        compile: whether to compile the whole step.
        tune: what each class's threshold is tuned for: F1, or the count in each image.
        license: terms of use, to be stored in the model.
    """

    scale: float | None = None
    imgsz: int | None = None
    crop: int | None = None
    batch: int | None = None
    epochs: float | None = None
    pretrained: bool | None = None
    optimizer: Literal["muon", "sgd", "adamw"] = "muon"
    lr: float = 6e-3
    backbone_lr_scale: float = 1.0
    momentum: float = 0.937
    clip_grad: float = 10.0
    weight_decay: float = 0.05
    warmup: float = 0.02
    schedule: Literal["linear", "cosine", "steps", "constant"] = "linear"
    lr_milestones: tuple[float, ...] = (2 / 3, 11 / 12)
    ema_window: float = 0.03
    scale_jitter: float | None = None
    mosaic: float = 1.0
    focus: float = 0.75
    balance: float = 0.5
    flip: bool = True
    upright: bool | None = None
    degrees: float = 0.0
    colour: float = 1.0
    cache_mb: float | None = None
    compile: bool | None = None
    tune: Literal["f1", "count"] = "f1"
    license: str = ""

    def __post_init__(self) -> None:
        for key, (least, most) in _RANGES.items():
            if (value := getattr(self, key)) is not None and not least <= value <= most:
                raise ValueError(f"{key} must be from {least:g} to {most:g}")
        if self.crop and self.crop % 32:
            raise ValueError("crop must be a multiple of 32")


_RANGES = dict.fromkeys(
    ["warmup", "ema_window", "mosaic", "focus", "balance", "weight_decay", "momentum"], (0.0, 1.0)
) | {
    "scale": (0.01, 16),
    "imgsz": (32, 8192),
    "crop": (64, 4096),
    "batch": (1, 1024),
    "epochs": (1e-6, 1e6),
    "lr": (0, 10),
    "backbone_lr_scale": (0, 10),
    "clip_grad": (1e-3, 1e6),
    "scale_jitter": (1, 8),
    "degrees": (0, 180),
    "colour": (0, 3),
    "cache_mb": (0.01, 1e6),
}

RECIPES: dict[str, dict[str, object]] = {"default": {}} | {
    name: {"pretrained": False} | keys for name, keys in registry.RECIPES.items()
}


def apply_settings[T](settings: Mapping[str, object], recipe: TrainConfig, architecture: T) -> tuple[TrainConfig, T]:
    """Change fields of either by name. The key `recipe` stands for a named set, which the other keys override."""
    name = str(settings.get("recipe", "default"))
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    changes = RECIPES[name] | {key: value for key, value in settings.items() if key != "recipe"}
    known = ["recipe", *_keys(recipe), *_keys(architecture)]
    for key in changes:
        if key not in known and key not in settings:
            raise MotesError(f"the recipe {name} is for another kind of model: this one has no setting {key!r}")
        if key not in known:
            raise unknown_setting(key, known)
    try:
        return _changed(recipe, changes), _changed(architecture, changes)
    except ValueError as error:
        raise MotesError(f"bad setting: {error}") from error


def unknown_setting(key: str, known: Iterable[str]) -> MotesError:
    """The error for a key that is not among `known`, with the next step if it is a former key or one of YOLO's."""
    if key in compat.SETTINGS:
        return MotesError(f"the setting {key!r} is now called {compat.SETTINGS[key]!r}")
    if key in YOLO_SETTINGS:
        return MotesError(f"{key!r} is a YOLO setting that Motes does not have: {YOLO_SETTINGS[key]}")
    return unknown("setting", key, known)


def _keys(config: Any) -> list[str]:
    values = {field.name: getattr(config, field.name) for field in fields(config)}
    return [key for name, value in values.items() for key in (_keys(value) if is_dataclass(value) else [name])]


def _changed(config: Any, changes: Mapping[str, object]) -> Any:
    kinds, values = get_type_hints(type(config)), {}
    for field in fields(config):
        if is_dataclass(inner := getattr(config, field.name)):
            values[field.name] = _changed(inner, changes)
        elif field.name in changes:
            text = str(changes[field.name])
            try:
                values[field.name] = _parse(text.strip(), kinds[field.name])
            except ValueError as error:
                raise ValueError(f"{field.name}={text}: {error}") from error
    return replace(config, **values)


def _parse(text: str, kind: Any) -> object:
    options = get_args(kind)
    if get_origin(kind) is UnionType and NoneType in options:
        return None if text.lower() in ("none", "auto") else _parse(text, options[0])
    if get_origin(kind) is tuple:
        return tuple(_parse(part.strip(), options[0]) for part in text.strip("[]()").split(","))
    if get_origin(kind) is Literal or kind is bool:
        choices = {str(option).lower(): option for option in options or (True, False)}
        if text.lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return choices[text.lower()]
    try:
        return kind(text)
    except ValueError:
        raise ValueError("expected a whole number" if kind is int else "expected a number") from None
