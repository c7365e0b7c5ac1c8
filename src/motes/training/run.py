"""What a run is and how far it has come: all that resuming needs, apart from tensors."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from motes.checkpoint import compat
from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Dataset
from motes.training.config import TrainConfig
from motes.utils.errors import MotesError

STATE_VERSION = 2
Compilation = Literal["none", "light", "whole"]


@dataclass(frozen=True)
class Request:
    """What the user asked for. None means that nothing was said."""

    model: str | None = None
    minutes: float | None = None
    epochs: float | None = None
    seed: int | None = None
    settings: dict[str, str] | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.epochs is not None:
            raise MotesError("give a budget in minutes or in epochs, not both")
        for name, value in (("minutes", self.minutes), ("epochs", self.epochs)):
            if value is not None and not 0 < value < 1e7:
                raise MotesError(f"{name} must be above 0 and below ten million, not {value}")
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise MotesError(f"the seed must be a whole number from 0, not {self.seed}")


@dataclass
class Run:
    """Every choice is made once, when a run starts, so that resuming does not depend on the machine.

    Attributes:
        request: with the defaults filled in.
        config: with every choice made.
        data: the fingerprint of the training samples.
        epoch_steps: the steps whose crops add up to the training images.
        progress: from 0 to 1.
        seconds: spent so far, set-up included.
        best: the validation AP of the saved model.
        history: the rows of the metrics log.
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

    @property
    def pixels_a_step(self) -> int:
        assert self.config.batch and self.config.crop
        return self.config.batch * self.config.crop**2

    def to_json(self) -> str:
        return json.dumps(compat.store_run(asdict(self)) | {"format": STATE_VERSION, "card": self.card.to_json()})

    @classmethod
    def from_json(cls, text: str, source: object) -> Self:
        try:
            fields: dict[str, Any] = json.loads(text)
            if (version := fields.pop("format")) > STATE_VERSION:
                raise MotesError(f"{source} has state format {version}: upgrade Motes to resume it")
            fields = compat.restore_run(fields)
            card = ModelCard.from_json(fields.pop("card"), source)
            return cls(Request(**fields.pop("request")), TrainConfig(**fields.pop("config")), card, **fields)
        except (ValueError, TypeError, KeyError) as error:
            raise MotesError(f"{source} is not a training state") from error


def fingerprint(dataset: Dataset) -> str:
    """Changes when an image is added, removed or relabelled, but not when the dataset is moved."""
    digest = hashlib.sha256(json.dumps([dataset.classes, dataset.oriented, dataset.gsd]).encode())
    for sample in dataset.split("train"):
        digest.update(b"" if sample.area is None else str([round(edge) for edge in sample.area.bounds]).encode())
        digest.update(sample.name.encode(errors="replace"))
        digest.update(
            sample.annotations.boxes.astype("<f4").tobytes() + sample.annotations.labels.astype("<i4").tobytes()
        )
    return digest.hexdigest()
