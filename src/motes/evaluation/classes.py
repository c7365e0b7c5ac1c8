"""Matching a model's classes to a dataset's."""

import logging
from collections.abc import Sequence

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.names import loose
from motes.datasets.parsing.remap import follow
from motes.evaluation.protocols import Protocol
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


def shared_classes(own: Sequence[str], model_name: str, dataset: Dataset, protocol: Protocol) -> np.ndarray:
    """For each class of the model, its position in the dataset's classes by name, or -1."""
    classes = dataset.classes
    if protocol.one_class and len(own) == 1:
        return np.zeros(1, int)
    positions = {name: label for names in (map(loose, classes), classes) for label, name in enumerate(names)}
    followed = follow(dataset, own)
    names = (followed.get(name, name) for name in own)
    labels = [-1 if name is None else positions.get(name, positions.get(loose(name), -1)) for name in names]
    if max(labels) < 0:
        raise MotesError(f"{model_name} shares no class with the dataset: it knows {_few(own)}, not {_few(classes)}")
    if extra := [name for name, label in zip(own, labels, strict=True) if label < 0 and name not in followed]:
        logger.warning("the dataset lacks these classes of the model, so they are not scored: %s", _few(extra))
    if lacking := [classes[label] for label in sorted(set(range(len(classes))) - set(labels))]:
        logger.warning("the model lacks these classes of the dataset, so it cannot find them: %s", _few(lacking))
    return np.array(labels)


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
