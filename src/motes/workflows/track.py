"""Following objects through a video or a folder of frames."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from motes.counting.counts import CountTable
from motes.counting.line_counts import Traffic, counted_at_lines
from motes.datasets.formats.mot import write_mot
from motes.drawing.recording import record, refuse_drawing_over
from motes.inference.detector import load
from motes.io.prediction import Prediction
from motes.io.sources import Source, list_sources
from motes.io.video import is_video
from motes.results.files import write_predictions
from motes.results.tally import Tally
from motes.tracking import tracker
from motes.utils.errors import MotesError, import_extra
from motes.utils.outputs import OutputFolder, claim_outputs

logger = logging.getLogger(__name__)


def track(
    source: Path,
    model: str | None = None,
    *,
    out: Path | None = None,
    draw: Path | None = None,
    counts: Path | None = None,
    traffic: Traffic | None = None,
    threshold: float | None = None,
    scale: float | None = None,
    tile: int | str | None = None,
    gsd: float | None = None,
    classes: Sequence[str] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Tally:
    """Write tracks to `out` as MOT text (.txt) or CSV (.csv), and the crossings of `traffic` to `counts`.

    Crossings with no file go to standard output as CSV. So do tracks, unless there are lines.
    """
    sources, traffic = list_sources(source), traffic or Traffic()
    traffic.check([item.path for item in sources], counts)
    _check_outputs(source, sources, out, draw)
    import_extra("norfair", "track")
    detector = load(model, device)
    logger.info("tracking with %s", detector.name)
    tally, sources, table = Tally(), _numbered(sources), CountTable(counts, detector.card.classes, classes)
    highest: Counter[Path | None] = Counter()
    results = detector.stream(sources, threshold, on_error=tally.fail, scale=scale, tile=tile, gsd=gsd, classes=classes)
    results = _noting_highest(tracker.track(tally.watch(results, [item.path for item in sources], "tracking")), highest)
    if draw:
        results = record(results, draw, traffic.lines)
    results = counted_at_lines(results, traffic, table) if traffic.lines else results
    inputs = [source, detector.path, *(item.path for item in sources)]
    with claim_outputs(out, counts, draw and OutputFolder(draw, "drawings"), inputs=inputs, overwrite=overwrite):
        if out and out.suffix.lower() == ".txt":
            write_mot(results, out)
        elif out or not traffic.lines:
            write_predictions(results, out or sys.stdout, "csv", detector.card.classes, detector.card.class_ids)
        else:
            deque(results, maxlen=0)
    logger.info("%d tracks in %d frames", highest.total(), tally.images)
    return tally


def _check_outputs(source: Path, sources: list[Source], out: Path | None, draw: Path | None) -> None:
    if out:
        if out.suffix.lower() not in (".txt", ".csv") or out.is_dir():
            raise MotesError(f"tracks go to a .txt file (MOT) or a .csv file, which {out} is not")
        if out.suffix.lower() == ".txt" and len({tracker.sequence_of(item.path) for item in sources}) > 1:
            raise MotesError(f"{source} holds several sequences, and MOT text holds one: write .csv, or name one")
    if draw:
        refuse_drawing_over(source, draw)


def _numbered(sources: list[Source]) -> list[Source]:
    """Number each folder's pictures before any is read, so that an unreadable one leaves a gap."""
    seen: Counter[Path | None] = Counter()
    numbered = []
    for item in sorted(sources, key=lambda item: str(tracker.sequence_of(item.path))):
        seen[sequence := tracker.sequence_of(item.path)] += 1
        numbered.append(item if item.path and is_video(item.path) else replace(item, frame=seen[sequence]))
    return numbered


def _noting_highest(results: Iterable[Prediction], highest: Counter[Path | None]) -> Iterator[Prediction]:
    """Keep each sequence's highest identity, which is its number of tracks."""
    for result in results:
        assert result.detections.tracks is not None
        sequence = tracker.sequence_of(result.path)
        highest[sequence] = max(highest[sequence], int(result.detections.tracks.max(initial=0)))
        yield result
