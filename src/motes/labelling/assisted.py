"""Labelling a folder with the help of a model: train on the finished patches, suggest objects, count."""

import logging
import shlex
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.discovery.loading import open_dataset
from motes.flights.config import FlightConfig
from motes.flights.planning import TaggedPhoto, tagged_photos
from motes.geometry.detections import Detections
from motes.io.images import image_size, open_image
from motes.io.prediction import Prediction
from motes.io.reader import Window
from motes.labelling.jobs import Jobs
from motes.labelling.labels import ImageLabels, Labels
from motes.labelling.model import Model
from motes.labelling.patches import grid, informativeness, take_turns
from motes.labelling.project import Place, Project, describe_suggestions, is_inside
from motes.labelling.review import corrected, unreviewed
from motes.labelling.store import LabelStore
from motes.utils.errors import ImageError, MotesError
from motes.utils.files import atomic

if TYPE_CHECKING:
    from motes.inference.detector import Detector

logger = logging.getLogger(__name__)

# The model looks at this many unfinished patches in the background. The most informative of them is offered next.
_CANDIDATES = 40


class Learner(Protocol):
    """Loads and trains models. The workflow supplies it, since training lies above this package."""

    def load(self, file: Path) -> Detector: ...

    def train(self, dataset: Dataset, out: Path, seconds: float, report: Callable[[float, float], None]) -> Path:
        """Returns the model's file. `report` takes the progress from 0 to 1 and the seconds left."""


class AssistedProject(Project):
    """Only `edit` changes labels. Whatever a model finds stays in memory, apart from them."""

    def __init__(
        self, folder: Path, paths: dict[str, Path], store: LabelStore, learner: Learner, detector: Detector | None
    ) -> None:
        super().__init__(folder, paths, store)
        self.jobs = Jobs()
        self.model_file = self.cache / "model.safetensors"
        self.model = Model(detector, store.labels, own=False) if detector else None
        self._learner = learner
        self._skipped: set[Place] = set()
        self._blank: set[Place] = set()
        self._unreadable: set[str] = set()
        if detector is None and self.model_file.exists():
            self.jobs.start("load", lambda: self._load(store.labels))
        self.jobs.submit(self._look_ahead)

    def state(self, name: str) -> dict[str, Any]:
        # The job is read first: once it is over, its model is there.
        jobs = {"job": self.jobs.running, "failure": self.jobs.failure}
        return super().state(name) | jobs | {"model": self.model and self.model.describe(self.store.labels)}

    def describe(self, name: str) -> dict[str, Any]:
        image = super().describe(name)
        return image | {"grid": grid(image["size"], self.store.labels.patch_size)}

    def next_place(self, skip: Place | None = None) -> Place | None:
        if skip:
            self._skipped.add(skip)
        place = self._most_informative() or next(filter(self._has_content, self._open_places()), None)
        if place is None and self._skipped:
            self._skipped.clear()
            return self.next_place()
        self.jobs.submit(self._look_ahead)
        return place

    def suggestions(self, place: Place) -> list[dict[str, Any]]:
        labels, model = self.labels_of(place.image), self.model
        # The page asks again when the job is over.
        if model is None or labels.is_finished(place.patch) or (self.jobs.running and place not in model.patches):
            return []
        if place not in model.patches:
            self.jobs.submit(lambda: self._find(model, place)).result()
        found = unreviewed(model.patches[place], labels)
        return describe_suggestions(found, model.thresholds(found))

    def train(self, seconds: float) -> None:
        """Start to train a new model on the finished area. It replaces the current one only if it gets to the end."""
        used = {mark.label for image in self.store.labels.images.values() for mark in image.finished_objects}
        if not used:
            raise MotesError("finish a patch that holds some objects first: only finished patches are trained on")
        self.store.ensure_saved()
        started = time.monotonic()

        def job() -> None:
            names = [each.name for key, each in self.store.labels.classes.items() if key in used]
            dataset = open_dataset(self.store.file, classes=names)
            labels = self.store.labels  # Taken after the dataset, so nothing in that can count as new later.
            with tempfile.TemporaryDirectory(prefix="motes-") as run:
                left = max(round(seconds - (time.monotonic() - started)), seconds / 2)
                file = self._learner.train(dataset, Path(run, "run"), left, self.jobs.report)
                with atomic(self.model_file) as scratch:
                    file.copy(scratch)
            self._load(labels)

        self.jobs.start("train", job)

    def count(self) -> None:
        """Start to run the model on every image that is not finished and that it has not counted yet."""
        model, images = self.model, self.store.labels.images
        unfinished = [name for name in self.paths if name not in images or images[name].finished_fraction < 1]
        if unfinished and not model:
            raise MotesError("train a model first: it counts whatever you have not finished")

        def job() -> None:
            if model:
                names = [name for name in unfinished if name not in model.counted]
                paths = {name: self.paths[name] for name in names if is_inside(self.paths[name], self.folder)}
                began = time.monotonic()
                for done, prediction in enumerate(model.find_in(paths, lambda error: logger.warning("%s", error)), 1):
                    model.counted[prediction.name] = prediction
                    self.jobs.report(done / len(paths), (time.monotonic() - began) * (len(paths) / done - 1))

        self.jobs.start("count", job)

    def results(self, with_georeference: bool = False) -> Iterator[tuple[Prediction, float]]:
        """Each counted or finished image with its labels and unreviewed detections, and its finished fraction."""
        labels, counted = self.store.labels, self.model.counted if self.model else {}
        classes = {key: each.name for key, each in labels.classes.items()}
        for name, path in self.paths.items():
            prediction, image = counted.get(name), labels.images.get(name)
            if not prediction and image and image.finished_fraction == 1:
                place = None
                if with_georeference:
                    with open_image(path) as reader:
                        place = reader.georeference
                prediction = Prediction(name, image.size, Detections.empty(), path, place)
            if prediction:
                image = image or ImageLabels(prediction.size)
                found = corrected(prediction.detections, image, classes)
                yield Prediction(name, prediction.size, found, path, prediction.georeference), image.finished_fraction

    def merging_command(self) -> str | None:
        """The command that counts each object once, if the images are drone photos, which overlap."""
        if not self._has_drone_photos:
            return None
        model = (self.model and not self.model.own and self.model.detector.path) or self.model_file
        return shlex.join(["motes", "predict", str(self.folder), "--model", str(model), "--out", "objects.gpkg"])

    @cached_property
    def _has_drone_photos(self) -> bool:
        """Photos whose tags are too few to place them overlap all the same."""
        tagged = tagged_photos(self.paths.values(), FlightConfig())
        return sum(isinstance(photo, TaggedPhoto) or photo.aerial for photo in tagged.values()) > 1

    def _load(self, labels: Labels) -> None:
        self.model = Model(self._learner.load(self.model_file), labels, own=True)
        self.jobs.submit(self._look_ahead)

    def _find(self, model: Model, place: Place) -> None:
        if place not in model.patches:
            path = self.paths[place.image]
            model.patches[place] = model.find_around(path, image_size(path), place.patch)

    def _look_ahead(self) -> None:
        """Run the model on one more candidate, then queue up again, so that the user's requests go in between."""
        if not (model := self.model):
            return
        candidates = (place for place in islice(self._open_places(), _CANDIDATES) if place.image not in model.unsuited)
        if place := next((place for place in candidates if place not in model.patches), None):
            try:
                self._find(model, place)
            except ImageError:
                # The model may only not suit this image. The user can still label it, and is told the cause there.
                model.unsuited.add(place.image)
            self.jobs.submit(self._look_ahead)

    def _most_informative(self) -> Place | None:
        if not (model := self.model):
            return None
        images = self.store.labels.images
        labelled = Counter(mark.label for image in images.values() for mark in image.objects)

        def value(place: Place) -> float:
            found = model.patches[place]
            counts = np.array([labelled[key] for key in found.labels.tolist()])
            return informativeness(found.scores, np.array(model.thresholds(found)), counts)

        values = {place: value(place) for place in islice(self._open_places(), _CANDIDATES) if place in model.patches}
        return max(values, key=values.__getitem__) if any(values.values()) else None

    def _open_places(self) -> Iterator[Place]:
        """The patches that are left to offer, spread over the folder."""
        labels = self.store.labels

        def size_of(name: str) -> tuple[int, int] | None:
            image = labels.images.get(name)
            if name in self._unreadable or (image and image.finished_fraction == 1):
                return None
            try:
                return image_size(self.paths[name])
            except ImageError as error:
                self._skip_image(name, error)
                return None

        for place in take_turns(list(self.paths), size_of, labels.patch_size):
            image = labels.images.get(place.image)
            if not (place in self._skipped or place in self._blank or (image and image.is_finished(place.patch))):
                yield place

    def _has_content(self, place: Place) -> bool:
        x1, y1, x2, y2 = map(int, place.patch)
        try:
            self.labels_of(place.image)
            if not self.open(place.image).is_blank(Window(x1, y1, x2 - x1, y2 - y1)):
                return True
            self._blank.add(place)
        except ImageError as error:
            self._skip_image(place.image, error)
        return False

    def _skip_image(self, name: str, error: ImageError) -> None:
        if name not in self._unreadable:
            logger.warning("%s", error)
        self._unreadable.add(name)
