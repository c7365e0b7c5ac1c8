"""Drawing patches for a person to check, guided by a model or by saved predictions."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from motes.counting.counts import Extent, check_zone_options
from motes.datasets.dataset import Annotations, Dataset, Sample
from motes.datasets.names import choose_classes, loose
from motes.flights.config import FlightConfig
from motes.flights.planning import Tagged, TaggedPhoto, is_flight, tagged_photos
from motes.geometry.detections import Detections
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.io.sources import Source, has_frames, list_sources
from motes.results.files import read_predictions
from motes.results.tally import Tally
from motes.survey.folder import DEFAULT_PATCHES, TABLE, SampleFolder, check_sample, draw_sample
from motes.survey.frame import Region
from motes.utils.errors import ImageError, MotesError
from motes.utils.outputs import OutputFolder, check_replaceable, claim_outputs

if TYPE_CHECKING:
    from motes.counting.zones import Zones
    from motes.inference.detector import Detector

logger = logging.getLogger(__name__)

_UNNAMED_CLASS = "object"


def sample(
    sources: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    model: Detector | str | os.PathLike[str] | None = None,
    predictions: str | os.PathLike[str] | None = None,
    patches: int = DEFAULT_PATCHES,
    patch_size: int | None = None,
    seed: int = 0,
    zones: str | os.PathLike[str] | None = None,
    zone_field: str | None = None,
    zone_layer: str | None = None,
    classes: Sequence[str] | None = None,
    gsd: float | None = None,
    flight: FlightConfig | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> SampleFolder:
    """Draw patches whose true counts `motes.estimate` needs. Write their pictures and `patches.csv` into `out`.

    Args:
        sources: image files, or folders of them.
        model: a detector or its file. None stands for the bundled weights, unless `predictions` are given.
        predictions: saved results for these images, in any format that `motes.evaluate` reads.
        patch_size: a patch's side in pixels. By default it suits the size and density of the detections.
        zones: a GIS file of polygons. Only they are sampled, and each gets its own estimate.
        zone_field, zone_layer: the attribute that names the zones, and their layer in a GeoPackage.
        classes: those to count. With `predictions`, these may include classes that were never detected.
        gsd: metres a pixel in images with no georeference, which gives densities.
        flight: how to place overlapping drone photos. The ground that they cover is sampled, each place once.
        overwrite: replace an earlier sample, unless its table has been edited.
    """
    check_sample(patches, seed, patch_size)
    if model is not None and predictions is not None:
        raise MotesError("give `model` or `predictions`, not both")
    check_zone_options(zones, zone_field, zone_layer)
    if gsd is not None and not 0 < gsd < math.inf:
        raise MotesError(f"`gsd` must be above 0 metres a pixel, not {gsd}")
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    listed = list_sources(given)
    inputs = [*given, *(source.path for source in listed), predictions, zones]
    with claim_outputs(OutputFolder(out, "sample"), inputs=inputs, overwrite=overwrite):
        check_replaceable([Path(out, TABLE)])
        if not (images := list(_headers(listed))):
            raise MotesError("no image could be used")
        flight = flight or FlightConfig()
        tagged = tagged_photos((image.path for image in images if not image.georeference), flight)
        tagged = tagged if is_flight(tagged, 2 if zones is None else 1) else {}
        polygons = None if zones is None else _zones(Path(zones), zone_field, zone_layer, images, tagged)
        if predictions is None:
            results = _predicted(images, model, device, gsd, classes)
        else:
            results = _saved(images, Path(predictions), classes)
        regions = _regions(results, polygons, gsd, tagged, flight)
        return draw_sample(regions, results[0].detections.classes, Path(out), patches, seed, patch_size)


def extend_sample(folder: str | os.PathLike[str], patches: int) -> SampleFolder:
    """Draw more patches into a sample, as new rows of its table. The images must still be where they were."""
    opened = SampleFolder.open(folder)
    opened.extend(patches)
    return opened


def _headers(sources: Sequence[Source]) -> Iterator[Prediction]:
    """Each usable image's size and georeference, with no detections yet."""
    for source in sources:
        try:
            if has_frames(source):
                raise ImageError(f"{source.path} is a video or a stack, whose frames show the same objects again")
            with open_image(source.content) as image:
                size = image.width, image.height
                yield Prediction(source.name, size, Detections.empty(), source.path, image.georeference)
        except ImageError as error:
            _leave_out(error)


def _leave_out(error: ImageError) -> None:
    logger.warning("%s; the estimate will not cover it", error)


def _zones(
    file: Path,
    field: str | None,
    layer: str | None,
    images: Sequence[Prediction],
    tagged: Tagged,
) -> Zones:
    from motes.counting.zone_counts import zones_over

    if not tagged and (plain := [image.name for image in images if not image.georeference]):
        raise MotesError(f"{plain[0]} has no georeference, so it cannot be sampled by zone: leave `zones` out")
    extents = [Extent(x.name, x.size, x.georeference) for x in images if x.georeference]
    extents += [Extent.of_photo(x.path.name, x) for x in tagged.values() if isinstance(x, TaggedPhoto)]
    return zones_over(file, field, layer, extents)


def _predicted(
    images: Sequence[Prediction],
    model: Detector | str | os.PathLike[str] | None,
    device: str | None,
    gsd: float | None,
    classes: Sequence[str] | None,
) -> list[Prediction]:
    from motes.inference.detector import as_detector

    detector = as_detector(model, device)
    logger.info("model: %s", detector.name)
    names = [detector.card.classes[label] for label in choose_classes(detector.card.classes, classes)]
    sources = [Source(image.name, image.path, image.path) for image in images]
    stream = detector.stream(sources, on_error=_leave_out, gsd=gsd if detector.card.resolution else None)
    watched = Tally().watch(stream, [image.path for image in images], "predicting")
    return [replace(result, detections=_of_classes(result.detections, names)) for result in watched]


def _saved(images: Sequence[Prediction], file: Path, classes: Sequence[str] | None) -> list[Prediction]:
    unlabelled = Annotations(np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool))
    samples = [Sample(image.path or Path(), image.name, image.size, unlabelled) for image in images]
    found = read_predictions(file, Dataset(Path(), "images", (), (), {"all": samples}), "all")
    detected = {loose(name): name for name in found[0].classes}
    if new := [name for name in classes or () if loose(name) not in detected]:
        logger.warning("%s has no detections of %s", file, ", ".join(new))
    names = list(dict.fromkeys(detected.get(loose(name), name) for name in classes or found[0].classes))
    if names and not classes:
        logger.info(
            "classes: %s. If the images hold others that were never detected, list all in `classes`", ", ".join(names)
        )
    parts = (_of_classes(part, names or [_UNNAMED_CLASS]) for part in found)
    return [replace(image, detections=part) for image, part in zip(images, parts, strict=True)]


def _of_classes(found: Detections, names: Sequence[str]) -> Detections:
    """The detections of the classes `names`, labelled by their positions there."""
    labels = np.array([names.index(name) if name in names else -1 for name in found.classes] + [-1])[found.labels]
    return replace(found, labels=labels, classes=tuple(names))[labels >= 0]


def _regions(
    results: list[Prediction],
    zones: Zones | None,
    gsd: float | None,
    tagged: Tagged,
    config: FlightConfig,
) -> list[Region]:
    """Photos count whole, unless they are `tagged` as a flight's. Ground that several images show counts in one."""
    regions, flights = [Region(result, resolution=gsd) for result in results if not result.georeference], []
    if tagged:
        from motes.flights.mapping import map_tagged

        mapped = map_tagged(results, tagged, config)
        regions, flights = [], mapped.flights
        for name, reason in mapped.unplaced.items():
            _leave_out(ImageError(f"{name} cannot be placed: {reason}"))
    if (rasters := [result for result in results if result.georeference]) or flights:
        from motes.survey.ground import ground_regions

        regions += ground_regions(rasters, flights, zones)
    if not regions:
        raise MotesError("no image could be used")
    return regions
