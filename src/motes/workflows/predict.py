"""From files and folders to result files, counts and drawings."""

import heapq
import json
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from motes.counting.counts import CountTable, Extent, counted
from motes.datasets.formats.coco_results import read_image_ids
from motes.datasets.formats.registry import format_of_suffix
from motes.drawing.recording import record, refuse_drawing_over
from motes.inference.detector import Detector
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.io.sources import Source, list_sources
from motes.io.video import is_video
from motes.results.files import plan_output, write_predictions
from motes.results.resume import Journal, stamp
from motes.results.tally import Tally
from motes.utils.errors import ImageError, MotesError, NothingRead
from motes.utils.outputs import OutputFolder, check_replaceable, claim_outputs

logger = logging.getLogger(__name__)

_PER_IMAGE_SUFFIXES = {"yolo": ".txt", "visdrone": ".txt", "voc": ".xml"}


@dataclass(frozen=True)
class Outputs:
    """Where results go. With no path at all, CSV goes to standard output.

    Attributes:
        image_ids: a COCO file whose image ids a COCO results list should use.
        zones: a file of polygons to count in, in place of images. Without `counts`, those counts are printed.
        zone_field, zone_layer: the attribute that names the zones, and their layer in a GeoPackage.
    """

    out: Path | None = None
    format: str | None = None
    counts: Path | None = None
    draw: Path | None = None
    image_ids: Path | None = None
    overwrite: bool = False
    zones: Path | None = None
    zone_field: str | None = None
    zone_layer: str | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.out, self.counts, self.draw) if path]


def predict(
    detector: Detector,
    paths: Sequence[Path],
    outputs: Outputs,
    threshold: float | None = None,
    scale: float | None = None,
    tile: int | str | None = None,
    gsd: float | None = None,
    classes: Sequence[str] | None = None,
) -> Tally:
    """Predict on everything in `paths`. An unreadable file is named and skipped. A killed run resumes when repeated."""
    sources, tally = list_sources(paths), Tally()
    format, table = _check(outputs, sources), CountTable(outputs.counts, detector.card.classes, classes)
    if outputs.zones or format in ("geojson", "gpkg"):
        purpose = "be counted by zone: leave --zones out" if outputs.zones else "go on a map: write .csv or .json"
        rasters = dict(_mappable(sources, tally, purpose))
        if not (sources := list(rasters)):
            raise NothingRead("no image has a georeference")
    if outputs.zones:
        from motes.counting.zone_counts import counted_in_zones, zones_over

        zones = zones_over(outputs.zones, outputs.zone_field, outputs.zone_layer, list(rasters.values()))
    image_ids = read_image_ids(outputs.image_ids) if outputs.image_ids else None
    card = detector.card

    def stream(chosen: Sequence[Source]) -> Iterator[Prediction]:
        return detector.stream(chosen, threshold, scale, tile, tally.fail, gsd=gsd, classes=classes)

    with ExitStack() as stack:
        journal = None
        if outputs.paths and len(sources) > 1 and detector.path:
            settings = json.dumps([stamp(detector.path), threshold, scale, tile, gsd, classes, str(outputs.draw)])
            journal = stack.enter_context(closing(Journal(outputs.paths[0], settings)))
        resume = bool(journal and journal.resumed) and not outputs.overwrite
        stack.enter_context(_claim(outputs, format, sources, [*paths, detector.path], resume))

        results = _resuming(journal, sources, stream, card.classes) if journal else stream(sources)
        results = stack.enter_context(closing(tally.watch(results, [source.path for source in sources], "predicting")))
        if outputs.counts or outputs.zones:
            results = map(Prediction.distinct, results)
        if outputs.draw:
            results = record(results, outputs.draw)
        if outputs.zones:
            results = counted_in_zones(results, zones, table)
        elif outputs.counts:
            results = counted(results, table, any(is_video(source.content) for source in sources))
        if outputs.out or not (outputs.paths or outputs.zones):
            write_predictions(results, outputs.out or sys.stdout, format, card.classes, card.class_ids, image_ids)
        else:
            deque(results, maxlen=0)
        if journal:
            journal.discard()
    return tally


@contextmanager
def _claim(
    outputs: Outputs, format: str, sources: Sequence[Source], inputs: Sequence[Path | None], resume: bool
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


def _check(outputs: Outputs, sources: Sequence[Source]) -> str:
    """The format of the results, once it is clear that the outputs fit together."""
    if not outputs.zones and (outputs.zone_field or outputs.zone_layer):
        raise MotesError("--zone-field and --zone-layer need --zones FILE")
    if outputs.draw:
        for source in sources:
            refuse_drawing_over(source.content, outputs.draw)
    if outputs.out:
        return plan_output(outputs.out, outputs.format)
    if outputs.format not in (None, "csv"):
        raise MotesError(f"the {outputs.format} format needs --out")
    return "csv"


def _resuming(
    journal: Journal,
    sources: Sequence[Source],
    stream: Callable[[Sequence[Source]], Iterator[Prediction]],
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


def _mappable(sources: Sequence[Source], tally: Tally, purpose: str) -> Iterator[tuple[Source, Extent]]:
    """Name what has no place on Earth before any time is spent on it."""
    for source in sources:
        try:
            if not is_video(source.content):
                with open_image(source.content) as picture:
                    if picture.georeference:
                        yield source, Extent(source.name, (picture.width, picture.height), picture.georeference)
                        continue
            raise ImageError(f"{source.path} has no georeference, so it cannot {purpose}")
        except ImageError as error:
            tally.fail(error)
