"""The state of a training run: everything that resuming needs, apart from the tensors."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from motes.checkpoint import compat
from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Dataset
from motes.training.config import TrainConfig
from motes.utils.errors import MotesError
from motes.utils.typed_values import as_type

STATE_VERSION = 3
Compilation = Literal["none", "light", "whole"]


@dataclass(frozen=True)
class Request:
    """What the user asked for. None means that the user did not say.

    Attributes:
        model: The name of a preset, weights or a file, or the stored form of a model config.
        settings: Values by key, or the text that `--set` gave for them.
    """

    model: str | dict[str, Any] | None = None
    minutes: float | None = None
    epochs: float | None = None
    seed: int | None = None
    settings: dict[str, object] | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.epochs is not None:
            raise MotesError("give a budget in `minutes` or in `epochs`, not both")
        for name, value in (("minutes", self.minutes), ("epochs", self.epochs)):
            if value is not None and not 0 < value < 1e7:
                raise MotesError(f"`{name}` must be above 0 and below ten million, not {value}")
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise MotesError(f"`seed` must be a whole number from 0, not {self.seed}")


@dataclass
class Run:
    """Every automatic choice is made once, when the run starts, so that resuming does not depend on the machine.

    Attributes:
        request: The user's request, with the defaults filled in.
        config: The settings, with every automatic choice made.
        data: The fingerprint of the training samples.
        eight_bit: Whether all training images have 8 bits a band.
        epoch_steps: The number of steps whose crops add up to the area of the training images.
        progress: The fraction of the budget that is used.
        seconds: The time spent so far, set-up included.
        validated_at: The step of the latest validation.
        best: The validation mAP of the saved model.
        history: The rows of the metrics log.
        minings, hard_negatives: How often hard negatives were due to be mined, and their boxes by image name.
    """

    request: Request
    config: TrainConfig
    card: ModelCard
    data: str
    eight_bit: bool
    epoch_steps: float
    compilation: Compilation
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    validated_at: int = 0
    best: float | None = None
    finished: bool = False
    history: list[dict[str, float]] = field(default_factory=list)
    minings: int = 0
    hard_negatives: dict[str, list[list[float]]] = field(default_factory=dict)

    @property
    def epoch(self) -> float:
        return self.step / self.epoch_steps

    def to_json(self) -> str:
        return json.dumps({**asdict(self), "format": STATE_VERSION, "card": self.card.to_json()})

    @classmethod
    def from_json(cls, text: str, source: object) -> Self:
        try:
            fields = as_type(json.loads(text), dict)
            if (version := as_type(fields.pop("format"), int)) > STATE_VERSION:
                raise MotesError(f"{source} has state format {version}: upgrade Motes to resume it")
            fields = compat.upgrade_run(fields) if version < 3 else fields
            return as_type(fields | {"card": ModelCard.from_json(fields["card"], source)}, cls)
        except (ValueError, KeyError) as error:
            raise MotesError(f"{source} is not a training state: {error}") from error


def fingerprint(dataset: Dataset, version: int = STATE_VERSION) -> str:
    """A hash that changes when a training image is added, removed or relabelled, but not when the dataset is moved.

    States of formats 1 and 2 hold a hash without the ignored regions and the corners of oriented boxes.
    """
    digest = hashlib.sha256(json.dumps([dataset.classes, dataset.oriented, dataset.gsd]).encode())
    for sample in dataset.split("train"):
        labels = sample.annotations
        digest.update(b"" if sample.area is None else str([round(edge) for edge in sample.area.bounds]).encode())
        digest.update(sample.name.encode(errors="replace"))
        digest.update(labels.boxes.astype("<f4").tobytes() + labels.labels.astype("<i4").tobytes())
        if version >= 3:
            digest.update(labels.ignored.tobytes())
            digest.update(b"" if labels.corners is None else labels.corners.astype("<f4").tobytes())
    return digest.hexdigest()
