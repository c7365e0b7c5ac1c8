"""The result of an evaluation."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ClassMetrics:
    """One row of the per-class table, in percent. A figure is None where it has nothing to measure.

    Attributes:
        objects: how many there are to find.
        count_bias: by how much the detections outnumber the objects.
        threshold: the lowest score, from 0 to 1, that `precision`, `recall`, `F1` and `count_bias` count.
    """

    name: str
    objects: int
    AP: float | None
    AP50: float | None
    precision: float | None
    recall: float | None
    F1: float | None
    count_bias: float | None
    threshold: float | None


@dataclass(frozen=True)
class Metrics:
    """How well detections match labels.

    Attributes:
        summary: AP, AP50, the size bands, average recalls, precision, recall, F1 and count bias,
            in percent. A figure is None where it has nothing to measure.
        thresholds: for each class of the dataset, the score from 0 to 1 that is best for F1 or for counting.
        operating_point: whether precision, recall and F1 are at the `stored` thresholds of a model, or at the `best`
            ones for this very data, which flatters them.
        overlap: the shapes that were compared.
        model: the model or the saved predictions that were scored.
        unreadable: how many of the images could not be read. Their objects count as missed.
    """

    protocol: str
    summary: dict[str, float | None]
    per_class: tuple[ClassMetrics, ...]
    thresholds: tuple[float, ...]
    operating_point: Literal["stored", "best"]
    overlap: Literal["horizontal", "oriented", "points"]
    images: int
    objects: int
    detections: int
    split: str | None = None
    model: str | None = None
    unreadable: int = 0

    def as_json(self) -> dict[str, Any]:
        """One object for `json.dumps`, with the summary's figures at its top level."""
        fields = asdict(self)
        names = {name: fields.pop(name) for name in ("protocol", "split", "model")}
        del fields["thresholds"]
        return {**names, **fields.pop("summary"), **fields, "per_class": list(fields["per_class"])}
