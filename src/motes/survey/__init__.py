"""Counts with confidence intervals, from a sample of patches that a person has checked."""

from motes.survey.estimates import Counts, Estimate, Interval
from motes.survey.estimator import MIN_PATCHES
from motes.survey.folder import SampleFolder, draw_sample
from motes.survey.frame import Region
from motes.survey.pictures import Patch

__all__ = ["MIN_PATCHES", "Counts", "Estimate", "Interval", "Patch", "Region", "SampleFolder", "draw_sample"]
