"""The result of an evaluation."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

_ALWAYS = ("protocol", "split", "model")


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
class Difference:
    """A figure minus the baseline's, in points, and its 95% interval, which is None where the images are too few."""

    difference: float | None
    low: float | None
    high: float | None

    def as_cells(self) -> list[str | None]:
        """The difference and its interval, for a table."""
        interval = None if self.low is None else f"{self.low:+.2f} to {self.high:+.2f}"
        return [None if self.difference is None else f"{self.difference:+.2f}", interval]


@dataclass(frozen=True)
class Comparison:
    """The differences from a baseline: in every AP, precision, recall, F1 and count bias, and in each class's AP."""

    baseline: Metrics
    summary: dict[str, Difference]
    per_class: tuple[Difference, ...]
    resamples: int


@dataclass(frozen=True)
class Confusion:
    """How many objects of the class `labelled` were `detected` as a class. None stands for no object or detection."""

    labelled: str | None
    detected: str | None
    count: int


@dataclass(frozen=True)
class CountError:
    """An image's detections minus its objects, over all images.

    Attributes:
        mean, MAE, RMSE: the mean, mean absolute and root-mean-square error, in objects an image.
        bias: by how much all detections outnumber all objects, in percent, or None if there are no objects.
        MAE_interval, bias_interval: 95% intervals, or None if too few images hold objects.
    """

    name: str
    mean: float
    MAE: float
    RMSE: float
    bias: float | None
    MAE_interval: tuple[float, float] | None = None
    bias_interval: tuple[float, float] | None = None

    HEADER: ClassVar = ("class", "count bias, %", "95% interval", "error an image (MAE)", "95% interval", "RMSE")

    def as_row(self) -> list[str | None]:
        """The cells under `HEADER`."""
        bias = None if self.bias is None else f"{self.bias:+.1f}"
        bias_interval = self.bias_interval and "{:+.1f} to {:+.1f}".format(*self.bias_interval)
        error_interval = self.MAE_interval and "{:,.2f} to {:,.2f}".format(*self.MAE_interval)
        return [self.name, bias, bias_interval, f"{self.MAE:,.2f}", error_interval, f"{self.RMSE:,.2f}"]


@dataclass(frozen=True)
class Analysis:
    """Why the score is not higher.

    Attributes:
        tide: TIDE's own `AP50`, and the points that it would gain without each kind of error, by tidecv's names.
        confusions: the cells of the confusion matrix that are not 0, fullest first.
        counting: of each image's total, and then of each class.
    """

    tide: dict[str, float | None]
    confusions: tuple[Confusion, ...]
    counting: tuple[CountError, ...]


@dataclass(frozen=True)
class Metrics:
    """How well detections match labels.

    Attributes:
        summary: AP, AP50, the size bands, average recalls, precision, recall, F1 and count bias,
            in percent. A figure is None where it has nothing to measure.
        thresholds: for each class of the dataset, the score from 0 to 1 that is best for F1 or for counting.
        operating_point: whether precision, recall and F1 are at the `stored` thresholds of a model, or at the `best`
            ones for this very data, which flatters them. Saved predictions that are compared with a model keep an
            `equal` number of detections in each class.
        overlap: the shapes that were compared.
        model: the model or the saved predictions that were scored.
        unreadable: how many of the images could not be read. Their objects count as missed.
        trained_images: how many of the images the model or its baseline was trained on, which raises the score.
        counting: the error in each image's total, and then in each class's count.
        comparison: if there was a baseline.
        analysis: if there was a report.
    """

    protocol: str
    summary: dict[str, float | None]
    per_class: tuple[ClassMetrics, ...]
    thresholds: tuple[float, ...]
    operating_point: Literal["stored", "best", "equal"]
    overlap: Literal["horizontal", "oriented", "points"]
    images: int
    objects: int
    detections: int
    split: str | None = None
    model: str | None = None
    unreadable: int = 0
    trained_images: int = 0
    counting: tuple[CountError, ...] | None = None
    comparison: Comparison | None = None
    analysis: Analysis | None = None

    @property
    def images_and_objects(self) -> str:
        unreadable = f" ({self.unreadable:,} unreadable)" if self.unreadable else ""
        trained = f" ({self.trained_images:,} trained on)" if self.trained_images else ""
        return f"{self.images:,} images{unreadable}{trained}, {self.objects:,} objects"

    @property
    def rules(self) -> str:
        return f"{self.protocol}, on {self.overlap}{' boxes' * (self.overlap != 'points')}"

    @property
    def operating_rule(self) -> str:
        """In words, where precision, recall, F1 and count bias are taken."""
        match = "half a label's size" if self.overlap == "points" else "IoU 0.5"
        if self.operating_point == "equal":
            return f"{match} and thresholds that keep as many detections of each class as the model does"
        where = "the model's stored" if self.operating_point == "stored" else "this split's best"
        return f"{match} and {where} thresholds"

    def as_json(self) -> dict[str, Any]:
        """One object for `json.dumps`, with the summary's figures at its top level."""
        fields = {name: value for name, value in asdict(self).items() if value is not None or name in _ALWAYS}
        if self.comparison:
            fields["comparison"]["baseline"] = self.comparison.baseline.as_json()
        names = {name: fields.pop(name) for name in _ALWAYS}
        del fields["thresholds"]
        return {**names, **fields.pop("summary"), **fields, "per_class": list(fields["per_class"])}
