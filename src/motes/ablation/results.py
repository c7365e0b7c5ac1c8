"""The result of an ablation. Accuracy is in percent."""

from dataclasses import asdict, dataclass
from typing import Any

from motes.evaluation.metrics import Difference

FIGURES = "AP", "AP50", "APsmall"


@dataclass(frozen=True)
class RunResult:
    """One variant, trained with one seed.

    Attributes:
        scores: Each of FIGURES for the final weights, or None where it has nothing to measure.
        seconds: The whole run's time, with set-up and validation.
        history: The rows of the run's metrics.csv, which are its learning curves.
    """

    seed: int
    folder: str
    scores: dict[str, float | None]
    steps: int
    seconds: float
    history: tuple[dict[str, float], ...]


@dataclass(frozen=True)
class VariantResult:
    """One variant, over all seeds.

    Attributes:
        scores: The means of the runs' scores.
        milliseconds: The network's time for one image.
        over_images: Each score minus the first variant's, with a 95% interval for the choice of validation images.
            It is empty for the first variant.
        over_images_and_seeds: The same, with an interval that also allows for the choice of seeds. One seed gives none.
    """

    name: str
    runs: tuple[RunResult, ...]
    scores: dict[str, float | None]
    milliseconds: float
    over_images: dict[str, Difference]
    over_images_and_seeds: dict[str, Difference]


@dataclass(frozen=True)
class Ablation:
    """Variants that were trained on the same images and scored on the same others. The first is the baseline.

    Attributes:
        timed_size: The width and height of the image that the networks were timed on.
    """

    variants: tuple[VariantResult, ...]
    protocol: str
    training_images: int
    images: int
    objects: int
    device: str
    timed_size: tuple[int, int]

    def as_json(self) -> dict[str, Any]:
        """One object for `json.dumps`."""
        return asdict(self)
