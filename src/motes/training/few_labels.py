"""Training on every image, when there are too few labels to spare any for validation."""

from motes.datasets.dataset import Dataset
from motes.evaluation.calibration import unbiased_thresholds
from motes.evaluation.curves import Goal
from motes.evaluation.scoring import Assessment

# Below these, a validation split of 15% has under 100 objects or under 3 images. Its score and its thresholds would
# depend mostly on which images it happened to get.
_ENOUGH_OBJECTS, _ENOUGH_IMAGES = 700, 20
# With this many objects, a few large images can spare a part.
_PLENTY_OF_OBJECTS = 3000
# With a pretrained backbone, a model soon learns its few objects by heart. Their counts then say little, and it scores
# them higher than new objects. This factor is fitted on the tuning tasks of benchmarks/few_labels.py.
_SCORE_ON_NEW_IMAGES = 0.7
# Other models follow the counts of the training images closely.
_CLOSE_DISPERSION = 0.1


def has_few_labels(dataset: Dataset) -> bool:
    samples = dataset.split("train")
    objects = sum(int((~sample.annotations.ignored).sum()) for sample in samples)
    return objects < (_PLENTY_OF_OBJECTS if len(samples) < _ENOUGH_IMAGES else _ENOUGH_OBJECTS)


def thresholds_from_training_images(assessment: Assessment, goal: Goal, family: str) -> tuple[float, ...]:
    """Each class's threshold for new images, from an assessment of raw scores on the training images."""
    outcomes, thresholds, memorises = assessment.outcomes, assessment.metrics.thresholds, family == "mote-backbone"
    if goal == "count" and outcomes.hits.any():
        found, objects = outcomes.found, assessment.scorer.count(assessment.scorer.protocol.scope)
        counts = found.scores[outcomes.counted], found.labels[outcomes.counted], objects
        thresholds = tuple(
            unbiased_thresholds(*counts) if memorises else unbiased_thresholds(*counts, _CLOSE_DISPERSION)
        )
    return tuple(_SCORE_ON_NEW_IMAGES * threshold for threshold in thresholds) if memorises else thresholds
