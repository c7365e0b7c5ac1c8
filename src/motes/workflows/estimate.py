"""Counts with 95% intervals, from a sample whose patches have been checked."""

import math
import os

from motes.survey.checked import Blanks, read_checked
from motes.survey.estimates import Estimate, estimate_counts
from motes.survey.folder import SampleFolder
from motes.utils.errors import MotesError


def estimate(
    folder: str | os.PathLike[str], *, precision: float = 10.0, blanks: Blanks | None = None, first: int | None = None
) -> Estimate:
    """Estimate the total, each class and each zone from the counts in a sample's `patches.csv`.

    Args:
        folder: what `motes.sample` wrote.
        precision: the half-width of the total's interval, in percent, for which `patches_needed` is given.
        blanks: whether blank cells mean "zero", or patches to "skip". By default, blank rows at the end of the sample
            are not yet checked, and any other blank is an error.
        first: use only this many patches from the start of the sample.
    """
    if not 1 <= precision < math.inf:
        raise MotesError(f"`precision` is in percent and must be 1 or more, not {precision:g}")
    if first is not None and first < 1:
        raise MotesError(f"`first` must be 1 or more, not {first}")
    sample = SampleFolder.open(folder)
    return estimate_counts(sample.plan, read_checked(sample, blanks, first), precision)
