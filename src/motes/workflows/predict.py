"""From images to result files, counts and drawings."""

import heapq
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from io import TextIOBase
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, Unpack, cast

from motes.counting.counts import CountTable, Extent, check_zone_options, counted
from motes.datasets.formats.coco_results import read_image_ids
from motes.datasets.formats.registry import format_of_suffix
from motes.drawing.recording import record, refuse_drawing_over
from motes.flights.config import FlightConfig
from motes.flights.planning import NO_POSITION, Tagged, TaggedPhoto, is_flight, tagged_photos
from motes.inference.cluster.api import on_cluster
from motes.inference.cluster.connect import check_address
from motes.inference.config import BackendName, PredictConfig, PredictSettings, with_settings
from motes.inference.detector import Detector, as_detector
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.io.sidecars import sidecars
from motes.io.sources import ImageInput, Source, has_frames, list_sources
from motes.io.video import is_video
from motes.results.files import plan_output, write_predictions
from motes.results.resume import Journal, stamp
from motes.results.tally import Tally
from motes.utils.errors import ImageError, MotesError, NothingRead
from motes.utils.ledger import Ledger
from motes.utils.outputs import AnyPath, OutputFolder, check_replaceable, claim_outputs

if TYPE_CHECKING:
    from motes.flights.mapping import FlightMap

logger = logging.getLogger(__name__)

_PER_IMAGE_SUFFIXES = {"yolo": ".txt", "visdrone": ".txt", "voc": ".xml"}


class Predictions(list[Prediction]):
    """A list with one `Prediction` for each image or frame. `tally` has the totals, and the inputs that failed.

    `ledger` lists the files, pages and bands that were not used.
    If the images are a survey flight's photos, `flights` has its distinct objects.
    """

    def __init__(self) -> None:
        self.tally, self.ledger = Tally(), Ledger()
        self.flights: FlightMap | None = None


@dataclass(frozen=True)
class _Outputs:
    format: str | None
    overwrite: bool
    out: Path | None
    counts: Path | None
    draw: Path | None
    image_ids: Path | None
    zones: Path | None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.out, self.counts, self.draw) if path]


def predict(
    sources: ImageInput | Iterable[ImageInput],
    model: Detector | AnyPath | None = None,
    *,
    out: AnyPath | TextIOBase | None = None,
    format: str | None = None,
    draw: AnyPath | None = None,
    counts: AnyPath | None = None,
    zones: AnyPath | None = None,
    zone_field: str | None = None,
    zone_layer: str | None = None,
    image_ids: AnyPath | None = None,
    flight: FlightConfig | None = None,
    device: str | None = None,
    backend: BackendName | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    keep_results: bool = True,
    config: PredictConfig | None = None,
    **settings: Unpack[PredictSettings],
) -> Predictions:
    """Find objects in images, and write any result files, counts and drawings.

    An unreadable file is logged and skipped. A run with outputs that was killed resumes when it is repeated.

    Args:
        sources: one or several photos, rasters, videos, folders, glob patterns or images in memory.
        model, device, backend: a detector, or the arguments of `motes.load`.
        out: a .csv, .json, .geojson or .gpkg file, a folder, or an open text stream for CSV.
        format: the format of `out`, if its suffix does not decide it: "yolo" or "voc", for example.
        draw: a folder for images and videos with the boxes drawn on them.
        counts: a .csv file for the count of each class in each image or zone.
        zones: a GeoPackage, GeoJSON or shapefile of polygons to count in. Without `counts`, the counts are printed.
        zone_field, zone_layer: the attribute that names the zones, and their layer in a GeoPackage.
        image_ids: a COCO file whose image ids the format "coco-results" uses.
        flight: how to place overlapping drone photos, whose objects are merged for maps and zones.
        cluster: the address of a Ray cluster to spread the work over, as for `motes.on_cluster`.
        overwrite: replace earlier results.
        keep_results: if false, the returned list stays empty, so that memory does not grow with the run.
        config, settings: see `PredictConfig`.

    Returns:
        A list with one `Prediction` for each image or frame. Its `tally.failures` lists the files that were skipped.
    """
    config, results = with_settings(config, settings), Predictions()
    listed = list_sources(sources, results.ledger)
    out_path, out_stream = (out, None) if isinstance(out, str | os.PathLike) else (None, cast(TextIO | None, out))
    paths = (None if path is None else Path(path) for path in (out_path, counts, draw, image_ids, zones))
    outputs, tally = _Outputs(format, overwrite, *paths), results.tally
    check_zone_options(zones, zone_field, zone_layer)
    format = _check(outputs, listed)
    if cluster is not None:
        check_address(cluster)  # Before the model is loaded, so that a mistake is reported at once.
    detector = as_detector(model, device if cluster is None else "cpu", backend)
    card, table = detector.card, CountTable(outputs.counts, detector.card.classes, config.classes)
    flight, is_map = flight or FlightConfig(), format in ("geojson", "gpkg")
    needs_places = is_map or bool(outputs.zones)
    # Second classes are for measuring mAP, and merging would drop them.
    tagged = tagged_photos((x.path for x in listed), flight) if needs_places or not config.multi_label else {}
    if needs_places:
        purpose = "be counted by zone: leave `zones` out" if outputs.zones else "go on a map: write .csv or .json"
        rasters = dict(_mappable(listed, tagged, tally, purpose))
        if not (listed := list(rasters)):
            raise NothingRead("no image has a georeference")
    if outputs.zones:
        from motes.counting.zone_counts import counted_in_zones, zones_over

        polygons = zones_over(outputs.zones, zone_field, zone_layer, list(rasters.values()))
    ids = read_image_ids(outputs.image_ids) if outputs.image_ids else None

    def stream(chosen: list[Source]) -> Iterator[Prediction]:
        return detector.stream(chosen, config=config, on_error=tally.fail, ledger=results.ledger)

    with ExitStack() as stack:
        stack.callback(results.ledger.log)
        journal = None
        if outputs.paths and len(listed) > 1 and detector.path and all(source.path for source in listed):
            key = repr((stamp(detector.path), detector.backend.info.name, config, str(outputs.draw)))
            journal = stack.enter_context(closing(Journal(outputs.paths[0], key)))
        resume = bool(journal and journal.resumed) and not overwrite
        given = [x for x in (sources if isinstance(sources, list | tuple) else [sources]) if isinstance(x, str | Path)]
        stack.enter_context(_claim(outputs, format, listed, [*given, detector.path], resume))
        if cluster is not None:
            detector = stack.enter_context(on_cluster(detector, cluster, device))
        logger.info("model: %s", detector.name)

        predictions = _resuming(journal, listed, stream, card.classes) if journal else stream(listed)
        predictions = stack.enter_context(closing(tally.watch(predictions, [x.path for x in listed], "predicting")))
        if is_flight(tagged, 1 if needs_places else 2):
            results.flights = _merged(predictions, tagged, flight, tally if needs_places else None)
            predictions = iter(results.flights.predictions)
        if keep_results:
            predictions = _appended(predictions, results)
        if outputs.draw:
            predictions = record(predictions, outputs.draw)
        if outputs.zones:
            predictions = counted_in_zones(
                predictions, polygons, table, results.flights.flights if results.flights else ()
            )
        elif outputs.counts:
            predictions = counted(predictions, table, any(map(has_frames, listed)))
        if is_map and (results.flights or len(listed) > 1):
            from motes.counting.raster_merge import without_repeats

            distinct = without_repeats(list(predictions))
            predictions = replace(results.flights, predictions=distinct).on_map() if results.flights else iter(distinct)
        if target := outputs.out or out_stream:
            write_predictions(predictions, target, format, card.classes, card.class_ids, ids)
        else:
            deque(predictions, maxlen=0)
        if journal:
            journal.discard()
    return results


def _merged(
    predictions: Iterable[Prediction], tagged: Tagged, config: FlightConfig, failures: Tally | None
) -> FlightMap:
    """Photos that cannot be placed are named: as `failures` if the outputs need their places."""
    from motes.flights.mapping import map_tagged

    mapped = map_tagged(list(predictions), tagged, config)
    for name, reason in mapped.unplaced.items():
        if failures:
            failures.fail(ImageError(f"{name} cannot be placed on the map: {reason}"))
        else:
            logger.warning("%s cannot be placed, so its objects are not among the distinct ones: %s", name, reason)
    if failures and len(mapped.unplaced) == len(mapped.predictions):
        raise NothingRead("no photo could be placed")
    return mapped


def _appended(predictions: Iterable[Prediction], results: list[Prediction]) -> Iterator[Prediction]:
    for prediction in predictions:
        results.append(prediction)
        yield prediction


def _is_video(source: Source) -> bool:
    return source.path is not None and is_video(source.path)


@contextmanager
def _claim(
    outputs: _Outputs, format: str, sources: Sequence[Source], inputs: Sequence[AnyPath | None], resume: bool
) -> Iterator[None]:
    """With `resume`, the folders may hold what a killed attempt wrote."""
    out = outputs.out
    is_folder = out and (out.is_dir() or not format_of_suffix(out.suffix, "write_results"))
    with claim_outputs(
        OutputFolder(out, "results", resume=resume) if out and is_folder else out,
        outputs.counts,
        outputs.draw and OutputFolder(outputs.draw, "drawings", resume=resume),
        inputs=[*inputs, outputs.zones, outputs.image_ids, *(source.path for source in sources)],
        overwrite=outputs.overwrite,
    ):
        if out and (suffix := _PER_IMAGE_SUFFIXES.get(format)):
            check_replaceable((out / source.name).with_suffix(suffix) for source in sources)
        yield


def _check(outputs: _Outputs, sources: Sequence[Source]) -> str:
    """The format of the results, once it is clear that the outputs fit together."""
    if outputs.draw:
        for source in sources:
            if source.path is None:
                raise MotesError("`draw` needs image files: for images in memory, use motes.draw()")
            refuse_drawing_over(source.path, outputs.draw)
    if outputs.out:
        return plan_output(outputs.out, outputs.format)
    if outputs.format not in (None, "csv"):
        raise MotesError(f"the {outputs.format} format needs `out`")
    return "csv"


def _resuming(
    journal: Journal,
    sources: Sequence[Source],
    stream: Callable[[list[Source]], Iterator[Prediction]],
    classes: tuple[str, ...],
) -> Iterator[Prediction]:
    """What the journal holds and what is still to do, in the order of `sources`."""
    done = {source: None for source in sources if journal.holds(source)}
    fresh = stream([source for source in sources if source not in done])
    journal.begin()
    if done:
        logger.info("resuming: %d of %d files are done", len(done), len(sources))
    order = {source.path: position for position, source in enumerate(sources)}
    recalled = (journal.recall(source, classes) for source in done)
    return heapq.merge(recalled, journal.note(fresh), key=lambda prediction: order[prediction.path])


def _mappable(sources: Sequence[Source], tagged: Tagged, tally: Tally, purpose: str) -> Iterator[tuple[Source, Extent]]:
    """The rasters and drone photos that have a place. The others are reported before any time is spent on them."""
    for source in sources:
        photo = tagged.get(source.path) if source.path else None
        try:
            if isinstance(photo, TaggedPhoto):
                yield source, Extent.of_photo(source.name, photo)
                continue
            if not _is_video(source):
                with open_image(source.content) as image:
                    if image.georeference:
                        yield source, Extent(source.name, (image.width, image.height), image.georeference)
                        continue
            if photo and photo != NO_POSITION:
                raise ImageError(f"{source.path} cannot be placed on the map: {photo.reason}")
            hint = " (it needs both a world file and a .prj file)" if source.path and sidecars(source.path) else ""
            raise ImageError(f"{source.path or source.name} has no georeference{hint}, so it cannot {purpose}")
        except ImageError as error:
            tally.fail(error)
