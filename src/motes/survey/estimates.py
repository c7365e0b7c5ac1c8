"""The counts of a survey, with their intervals."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from motes.survey.checked import Checked
from motes.survey.estimator import MIN_PATCHES, Bounds, Estimator, adding_up_to
from motes.survey.methods import methods_paragraph
from motes.survey.plan import Plan
from motes.utils.errors import MotesError

_SQUARE_METRES_PER_HECTARE = 1e4


@dataclass(frozen=True)
class Interval:
    """An estimate and the ends of its 95% interval."""

    estimate: float
    low: float
    high: float

    @property
    def margin(self) -> float | None:
        """Half the interval's width, in percent of the estimate, unless that is 0."""
        return 50 * (self.high - self.low) / self.estimate if self.estimate else None

    def per(self, amount: float) -> Interval:
        return Interval(self.estimate / amount, self.low / amount, self.high / amount)


@dataclass(frozen=True)
class Counts:
    """The objects on some ground.

    Attributes:
        classes: by name. Their estimates add up to the total's.
        detections: how many objects the detector counted.
        patches_checked: how many of the ground's `patches` were checked.
        hectares: the ground's area, if the size of a pixel is known.
    """

    total: Interval
    classes: dict[str, Interval]
    detections: int
    patches: int
    patches_checked: int
    hectares: float | None

    def as_json(self) -> dict[str, Any]:
        """One object for `json.dumps`, with densities under `per_ha` if the area is known."""
        fields = asdict(self)
        if self.hectares:
            classes = {name: asdict(count.per(self.hectares)) for name, count in self.classes.items()}
            fields["per_ha"] = {"total": asdict(self.total.per(self.hectares)), "classes": classes}
        return fields


@dataclass(frozen=True)
class Estimate(Counts):
    """The objects on all the ground of a survey.

    Attributes:
        zones: by name, if the sample was drawn over zones. Their estimates add up to the whole's.
        patches_drawn: the rows of the table, checked or not.
        objects_checked: the objects in the checked patches.
        area_checked: the checked patches' fraction of all pixels.
        precision: the margin that was asked for, in percent.
        patches_needed: about how many more patches must be checked to reach it, or None if the total is 0.
        methods: a paragraph for a paper, with its references.
    """

    zones: dict[str, Counts]
    patches_drawn: int
    objects_checked: int
    area_checked: float
    precision: float
    patches_needed: int | None
    methods: str = ""

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"zones": {name: zone.as_json() for name, zone in self.zones.items()}}


def estimate_counts(plan: Plan, checked: Checked, precision: float) -> Estimate:
    """Estimate the total, each class and each zone from the checked patches of a plan."""
    frame, (rows, counts, labels, drawn) = plan.frame, checked
    if len(rows) < (fewest := min(MIN_PATCHES, len(frame.boxes))):
        raise MotesError(f"an estimate needs {fewest} checked patches, but the table has counts for {len(rows)}")
    estimator, names = Estimator(plan.sizes, rows), [plan.classes[label] for label in labels]
    # The total comes first, and then each class.
    groups = [(labels, counts.sum(1)), *(([label], column) for label, column in zip(labels, counts.T, strict=True))]
    whole, *parts = (estimator.total(frame.detected(group), column) for group, column in groups)
    classes = adding_up_to(Bounds(*np.concatenate(parts, 1)), whole.estimate[0])

    resolutions = np.array([ground.resolution for ground in plan.grounds], float)[frame.regions]
    hectares = frame.areas * resolutions**2 / _SQUARE_METRES_PER_HECTARE
    homes = frame.homes[np.isin(frame.detections.labels, labels)]

    def tabulate(zones: np.ndarray, figures: np.ndarray) -> list[Counts]:
        """`figures` are (zones, 1 + classes, 3): each estimate, low and high."""
        tallies = np.column_stack([np.bincount(x, minlength=len(figures)) for x in (zones[homes], zones, zones[rows])])
        tables = []
        for zone, tally, area in zip(figures.tolist(), tallies.tolist(), np.bincount(zones, hectares), strict=True):
            total, *each = (Interval(*figure) for figure in zone)
            by_class = dict(zip(names, each, strict=True))
            tables.append(
                Counts(total, by_class, tally[0], tally[1], tally[2], None if np.isnan(area) else float(area))
            )
        return tables

    [everything] = tabulate(np.zeros_like(frame.regions), np.concatenate([whole, classes], 1)[:3].T[None])
    numbers = {name: at for at, name in enumerate(dict.fromkeys(x.zone for x in plan.grounds if x.zone is not None))}
    by_zone = [everything] * len(numbers)
    if len(numbers) > 1:
        zones = np.array([numbers[str(ground.zone)] for ground in plan.grounds])[frame.regions]
        totals, *parts = (estimator.by_zone(frame.detected(group), column, zones) for group, column in groups)
        parts = [adding_up_to(part, total) for part, total in zip(parts, classes.estimate, strict=True)]
        totals = totals.moved_to(np.sum([part.estimate for part in parts], 0))
        by_zone = tabulate(zones, np.array([totals, *parts])[:, :3].transpose(2, 0, 1))

    half_width = everything.total.estimate * precision / 100
    needed = estimator.patches_for(whole, half_width) - len(rows) if half_width else None
    result = Estimate(
        **vars(everything),
        zones=dict(zip(numbers, by_zone, strict=True)),
        patches_drawn=drawn,
        objects_checked=int(counts.sum()),
        area_checked=float(frame.areas[rows].sum() / frame.areas.sum()),
        precision=precision,
        patches_needed=needed,
    )
    return replace(result, methods=methods_paragraph(result, plan))
