"""Which patches of a sample have been checked, and what the blanks in its table mean."""

import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from motes.survey.folder import SampleFolder
from motes.utils.errors import MotesError, unknown

logger = logging.getLogger(__name__)

type Blanks = Literal["zero", "skip"]


class Checked(NamedTuple):
    """The (n,) patches of the frame that were checked, and their (n, classes) counts of the classes `labels`."""

    rows: np.ndarray
    counts: np.ndarray
    labels: list[int]
    drawn: int


def read_checked(folder: SampleFolder, blanks: Blanks | None, first: int | None) -> Checked:
    """Blank rows at the end of the sample are patches that await checking. Any other blank may be that or a zero."""
    if blanks not in (None, "zero", "skip"):
        raise unknown("meaning of blanks", blanks, ["zero", "skip"])
    table = folder.table()
    every = folder.rows(table)
    rows, missing = every[:first], table.missing_classes()
    if not (labels := [label for label, name in enumerate(folder.classes) if name not in missing]):
        raise MotesError(f"{table.path} has no column for any of the classes: {_some(folder.classes)}")
    if missing:
        logger.warning("%s has no column for %s, which the total leaves out", table.path, _some(missing))
    if others := table.other_columns():
        logger.warning("%s: these columns are no class of the sample, and are ignored: %s", table.path, _some(others))

    cells = [row.counts if row else [None] * len(folder.classes) for row in rows]
    counts = np.array(cells, float).reshape(len(rows), len(folder.classes))[:, labels]
    filled = ~np.isnan(counts)
    complete = np.array([row is not None for row in rows], bool) if blanks == "zero" else filled.all(1)
    reached = len(rows) if blanks == "zero" else np.flatnonzero(filled.any(1)).max(initial=-1) + 1
    gaps = [(at, rows[at]) for at in np.flatnonzero(~complete[:reached]).tolist()]
    if named := _some([f"row {row.number}" if row else f"the deleted row of patch {at + 1}" for at, row in gaps]):
        if blanks is None:
            raise MotesError(
                f"{table.path} has blanks among the checked patches ({named}): fill them in, "
                'or pass `blanks="zero"` if they mean 0, or `blanks="skip"` to leave those patches out'
            )
        logger.warning("left out %s: if patches were skipped for what they hold, the estimate is biased", named)
    if 0 < reached < len(rows):
        logger.info("the last %d of %d patches are blank, and taken as not yet checked", len(rows) - reached, len(rows))
    return Checked(folder.plan.order[: len(rows)][complete], np.nan_to_num(counts[complete]), labels, len(every))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
