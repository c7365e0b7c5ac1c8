"""The one matcher: which detection finds which object, for all images and classes at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from motes.datasets.dataset import ANY_CLASS
from motes.evaluation.protocols import Protocol, SizeRange
from motes.evaluation.tables import Found, Objects
from motes.geometry.iou import Neighbours, Shapes

_ROUNDS = 16
_NO_PAIRS = np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0)


@dataclass(frozen=True, eq=False)
class Matches:
    """The outcome at one overlap, as ascending rows of `Found`. Every other detection matched nothing.

    Attributes:
        hits: the detections that found an object.
        excused: those that met something ignored, and count neither way.
        objects: the row of `Objects` that each hit found.
    """

    hits: np.ndarray
    excused: np.ndarray
    objects: np.ndarray


class Matcher:
    """Lists, once, the pairs of a detection and an object that can match at an overlap of `lowest` or more.

    With `tide`, ties go as in TIDE: to the first of equally overlapped objects, and against a crowd that holds
    exactly the threshold's share of a detection.
    """

    def __init__(self, objects: Objects, found: Found, protocol: Protocol, lowest: float, tide: bool = False) -> None:
        self._objects, self._ranks, self._protocol = objects, found.ranks, protocol
        regions = objects.labels == ANY_CLASS
        self._crowds = regions if protocol.ignored == "difficult" else objects.ignored
        # What absorbs the detections inside it pairs with them at any IoU.
        absorbing = ~regions if protocol.ignored == "cover" else self._crowds & ~regions
        by_image = replace(found.shapes, groups=found.images), replace(objects.shapes, groups=objects.images)
        pairs = [
            _NO_PAIRS,
            *_overlaps(
                found.shapes, objects.shapes, ~regions & ~absorbing, lowest, iou=0 if protocol.by_distance else lowest
            ),
            *_overlaps(found.shapes, objects.shapes, absorbing, lowest),
            *_overlaps(*by_image, regions, lowest),
        ]
        i, j, ious, inside = map(np.concatenate, zip(*pairs, strict=True))
        if protocol.by_distance:
            ious = _nearness(found.shapes[i], objects.shapes[j])
        overlaps = np.where(self._crowds[j], np.nextafter(inside, 0) if tide else inside, ious)
        # Of objects that overlap a detection equally, COCO's loop ends on the last and VOC's argmax on the first.
        order = np.lexsort((-j if protocol.matching == "free" and not tide else j, -overlaps, i))
        self._pairs = i[order], j[order], overlaps[order], inside[order]

    def match(self, band: SizeRange, ious: Sequence[float], cap: float = math.inf) -> Iterator[Matches]:
        """The outcome at each of `ious`, for the detections within `cap`, with the objects outside `band` ignored."""
        protocol = self._protocol
        ignored = self._objects.ignored | ~band.holds(self._objects.areas)
        shared = ignored if protocol.ignored == "cover" else self._objects.ignored
        i, j, overlaps, inside = self._pairs
        if protocol.ignored == "cover":
            overlaps = np.where(ignored[j], inside, overlaps)
        if protocol.matching == "free":
            order = np.argsort(2 * i + ignored[j], stable=True)
        else:
            order = np.argsort(2 * i + self._crowds[j], stable=True)
            order = order[_firsts(i[order]) | self._crowds[j[order]]]
        order = order[self._ranks[i[order]] < cap]
        i, j, overlaps = i[order], j[order], overlaps[order]
        # Any number of detections can share an ignored object, as if each had its own copy.
        seats = np.where(shared[j], len(ignored) + np.arange(len(j)), j)
        for iou in ious:
            close = np.flatnonzero(overlaps > iou if protocol.strict else overlaps >= iou)
            taken = close[take_in_turn(i[close], seats[close])]
            excused = ignored[j[taken]]
            yield Matches(i[taken[~excused]], i[taken[excused]], j[taken[~excused]])


def pairs_of_any_class(
    objects: Objects, chosen: np.ndarray, found: Found, rows: np.ndarray, protocol: Protocol, lowest: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A position in `rows`, a `chosen` object of that detection's image, and their overlap, which is `lowest` or more.

    Sorted by position, then by descending overlap, then by object.
    """
    mine, reach = replace(found.shapes, groups=found.images)[rows], replace(objects.shapes, groups=objects.images)
    if protocol.by_distance:  # Nearness falls to 0 a whole side from the centre, which is beyond the object's box.
        low, high = np.hsplit(np.column_stack(reach.sides), 2)
        reach = Shapes.of(np.hstack([3 * low - high, 3 * high - low]) / 2, objects.images)
    pairs = [_NO_PAIRS, *_overlaps(mine, reach, chosen, lowest, iou=0 if protocol.by_distance else lowest)]
    i, j, overlaps, _ = map(np.concatenate, zip(*pairs, strict=True))
    if protocol.by_distance:
        overlaps = _nearness(mine[i], objects.shapes[j])
    order = np.lexsort((j, -overlaps, i))
    order = order[overlaps[order] >= lowest]
    return i[order], j[order], overlaps[order]


def _overlaps(
    detections: Shapes, objects: Shapes, chosen: np.ndarray, lowest: float, iou: float = 0
) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of a detection, a chosen object that holds `lowest` of it or more, their IoU and that share."""
    columns = np.flatnonzero(chosen)
    rows = np.flatnonzero(np.isin(detections.groups, objects.groups[columns]))
    for i, j, shared in Neighbours(detections[rows], objects[columns], iou).intersections():
        inside = shared / detections.areas[rows[i]]
        near = np.flatnonzero(inside >= lowest)
        i, j, shared = rows[i[near]], columns[j[near]], shared[near]
        yield i, j, shared / (detections.areas[i] + objects.areas[j] - shared), inside[near]


def _nearness(found: Shapes, objects: Shapes) -> np.ndarray:
    mine, theirs = np.array(found.sides), np.array(objects.sides)
    apart = (mine[:2] + mine[2:] - theirs[:2] - theirs[2:]) / 2
    return 1 - np.hypot(*apart / (theirs[2:] - theirs[:2]))


def take_in_turn(takers: np.ndarray, seats: np.ndarray) -> np.ndarray:
    """Go down a list of wishes, sorted by taker, and grant each whose taker and seat are both still free.

    A wish that is the first of its taker and the first for its seat is granted whatever happens to the others,
    so each round grants all of those at once. Returns the granted rows, ascending.
    """
    granted = np.zeros(len(takers), bool)
    served, occupied = np.zeros(takers.max(initial=0) + 1, bool), np.zeros(seats.max(initial=0) + 1, bool)
    earliest = np.empty(len(occupied), np.int64)
    rows = np.arange(len(takers))
    for _ in range(_ROUNDS):
        if not len(rows):
            break
        earliest[seats] = len(granted)
        np.minimum.at(earliest, seats, rows)
        now = np.flatnonzero(_firsts(takers) & (earliest[seats] == rows))
        granted[rows[now]] = served[takers[now]] = occupied[seats[now]] = True
        waiting = np.flatnonzero(~(served[takers] | occupied[seats]))
        rows, takers, seats = rows[waiting], takers[waiting], seats[waiting]
    # What is left are long chains of overlapping objects, on which a round would settle only one link.
    for row, taker, seat in zip(rows.tolist(), takers.tolist(), seats.tolist(), strict=True):
        if not (served[taker] or occupied[seat]):
            granted[row] = served[taker] = occupied[seat] = True
    return np.flatnonzero(granted)


def _firsts(values: np.ndarray) -> np.ndarray:
    """True where a run of equal values begins."""
    return np.diff(values, prepend=-1) != 0
