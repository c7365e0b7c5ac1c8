"""The training settings, and changing them and a model's config by key."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, Self

from motes.checkpoint import compat
from motes.models.registry import RECIPES
from motes.utils.errors import MotesError, unknown
from motes.utils.typed_values import typed_fields
from motes.utils.yolo_advice import YOLO_SETTINGS


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How to train. Unless said otherwise, None lets Motes choose from the data, the device and the budget.

    Attributes:
        scale: The factor by which images are resized before the network sees them.
        imgsz: Resize every image to this longer side in pixels, in place of `scale`. An epoch is then one crop of
            each image. None keeps to `scale`.
        crop: The side of a training crop, in pixels after resizing. A multiple of 32.
        batch: The number of crops in each step.
        micro_batch: The most crops that go through the network at once. The gradients of a batch's parts are averaged.
            By default it is the whole batch, and is halved if memory runs out.
        epochs: The budget, if the call gives neither minutes nor epochs.
        patience: Stop early when validation mAP has not improved for this many epochs. None never stops early.
        val_interval: The fraction of training between validations. By default they take at most 3% of the time.
        pretrained: Whether a preset starts from trained weights. By default only presets with bundled weights do.
            True lets the others download ImageNet weights for their backbone.
        freeze: The layers to leave untrained: "backbone", or names of modules such as "body.stages.0". By default
            the open weights' backbone is frozen on a CPU or with few labels, and "none" prevents that.
        holdout: Whether to hold out validation images from a dataset that has none. By default Motes does, unless there
            are too few labels to spare any.
        optimizer: Muon, SGD with Nesterov momentum, or AdamW.
        lr: The peak learning rate.
        backbone_lr_scale: Multiplies the learning rate of the backbone.
        momentum: The momentum of SGD.
        clip_grad: The largest norm of the gradient.
        weight_decay: The weight decay of convolution kernels and matrices.
        warmup: The fraction of training over which the learning rate rises to its peak.
        schedule: "linear" holds the learning rate, then lowers it to zero over the last 60% of training. "cosine"
            lowers it throughout. "steps" divides it by ten at each of `lr_milestones`.
        lr_milestones: Fractions of training, for the "steps" schedule.
        ema_window: The length of the exponential moving average (EMA) of the weights, as a fraction of the steps so
            far. 0 turns EMA off.
        scale_jitter: Crops are randomly enlarged or shrunk by up to this factor.
        mosaic: The fraction of crops that are a mosaic of pieces of four images.
        focus: The fraction of pieces that are placed on an object. The rest lie anywhere, and teach the background.
        hard_negatives: The fraction of the rest that are placed on the model's own false positives, once it has
            looked for them partway through training. Fine-tuning the open weights on few labels sets 0.5.
        balance: How the objects for those pieces are sampled: 0 treats all objects equally, and 1 all classes.
        flip: Mirror half of the pieces. Turn it off if left and right tell classes apart.
        upright: Whether images have a right way up. If not, pieces are also rotated by multiples of 90 degrees.
        degrees: Pieces are randomly rotated by up to this many degrees either way.
        colour: The strength of random changes to contrast, brightness, saturation and tint.
        cache_mb: The megabytes of decoded images that are kept on the device.
        precision: The number format of the network's computations. The weights are always kept in float32.
        compile: Whether to compile the training step with `torch.compile`.
        tune: What each class's confidence threshold is tuned for: F1, or the count in each image.
        license: Terms of use, to be stored in the model.
    """

    scale: float | None = None
    imgsz: int | None = None
    crop: int | None = None
    batch: int | None = None
    micro_batch: int | None = None
    epochs: float | None = None
    patience: float | None = None
    val_interval: float | None = None
    pretrained: bool | None = None
    freeze: tuple[str, ...] = ()
    holdout: bool | None = None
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
    hard_negatives: float = 0.0
    balance: float = 0.5
    flip: bool = True
    upright: bool | None = None
    degrees: float = 0.0
    colour: float = 1.0
    cache_mb: float | None = None
    precision: Literal["float32", "float16", "bfloat16"] | None = None
    compile: bool | None = None
    tune: Literal["f1", "count"] = "count"
    license: str = ""

    def __new__(cls, **settings: Any) -> Self:
        """Gives a wrong keyword an error with the next step, where `__init__` would raise a bare TypeError."""
        known = [field.name for field in fields(cls)]
        for key in settings:
            if key not in known:
                raise unknown_setting(key, known)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        try:
            vars(self).update(typed_fields(vars(self), TrainConfig))
        except ValueError as error:
            raise MotesError(f"bad setting: {error}") from error
        for key, (least, most) in _RANGES.items():
            value = getattr(self, key)
            if not all(x is None or least <= x <= most for x in (value if isinstance(value, tuple) else [value])):
                raise MotesError(f"bad setting: {key} must be from {least:g} to {most:g}, not {value}")
        if self.crop and self.crop % 32:
            raise MotesError(f"bad setting: crop must be a multiple of 32, not {self.crop}")

    def changes(self) -> dict[str, object]:
        """The settings that differ from their defaults."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}


_RANGES = dict.fromkeys(
    ["warmup", "ema_window", "mosaic", "focus", "hard_negatives", "balance", "weight_decay", "momentum"], (0.0, 1.0)
) | {
    "scale": (0.01, 16),
    "imgsz": (32, 8192),
    "crop": (64, 4096),
    "batch": (1, 1024),
    "micro_batch": (1, 1024),
    "epochs": (1e-6, 1e6),
    "patience": (1e-6, 1e6),
    "val_interval": (1e-3, 1),
    "lr_milestones": (0, 1),
    "lr": (0, 10),
    "backbone_lr_scale": (0, 10),
    "clip_grad": (1e-3, 1e6),
    "scale_jitter": (1, 8),
    "degrees": (0, 180),
    "colour": (0, 3),
    "cache_mb": (0.01, 1e6),
}


def apply_settings[M](settings: Mapping[str, object], config: TrainConfig, model: M) -> tuple[TrainConfig, M]:
    """Change fields of the training config and the model's config by name, at any depth.

    A value is of its field's type, or is text as `--set` takes it. The key "recipe" names a group of settings, which
    the other keys override. Only a `batch` below the recipe's, without an `lr` or a `micro_batch`, is taken as a limit
    of memory: it becomes the `micro_batch`, since the recipe's learning rate holds only for the recipe's batch.
    """
    name = str(settings.get("recipe", "default"))
    if name != "default" and name not in RECIPES:
        raise unknown("recipe", name, ["default", *RECIPES])
    changes = {**settings} if name == "default" else {"pretrained": False, **RECIPES[name], **settings}
    known = ["recipe", *flat_settings(config), *flat_settings(model)]
    for key in changes:
        if key not in known and key not in settings:
            raise MotesError(f"the recipe {name} is for another kind of model: this one has no setting {key!r}")
        if key not in known:
            raise unknown_setting(key, known)
    try:
        changed = _changed(config, changes)
        if name != "default" and not settings.keys() & {"lr", "micro_batch"}:
            published = _changed(config, RECIPES[name]).batch
            if changed.batch and published and changed.batch < published:
                changed = replace(changed, batch=published, micro_batch=changed.batch)
        return changed, _changed(model, changes)
    except ValueError as error:
        raise MotesError(f"bad setting: {error}") from error


def unknown_setting(key: str, known: Iterable[str]) -> MotesError:
    """The error for a key that is not among `known`, with the next step if it is a former key or one of YOLO's."""
    if key in compat.SETTINGS:
        return MotesError(f"the setting {key!r} is now called {compat.SETTINGS[key]!r}")
    if key in YOLO_SETTINGS:
        return MotesError(f"{key!r} is a YOLO setting that Motes does not have: {YOLO_SETTINGS[key]}")
    return unknown("setting", key, known)


def flat_settings(config: Any) -> dict[str, object]:
    """The fields of a dataclass and of the dataclasses within it."""
    flat: dict[str, object] = {}
    for field in fields(config):
        value = getattr(config, field.name)
        flat |= flat_settings(value) if is_dataclass(value) else {field.name: value}
    return flat


def _changed(config: Any, changes: Mapping[str, object]) -> Any:
    values = {field.name: getattr(config, field.name) for field in fields(config)}
    nested = {name: _changed(value, changes) for name, value in values.items() if is_dataclass(value)}
    own = {name: changes[name] for name in values if name in changes and name not in nested}
    return replace(config, **nested, **typed_fields(own, type(config)))
