"""A description of a survey that can go into the methods section of a paper."""

from importlib.metadata import version
from typing import TYPE_CHECKING

from motes.survey.plan import Plan

if TYPE_CHECKING:
    from motes.survey.estimates import Estimate

_REFERENCES = """\
Johnson, N. J. (1978). Modified t tests and confidence intervals for asymmetrical populations. Journal of the \
American Statistical Association, 73(363), 536-544.
Ohlsson, E. (1998). Sequential Poisson sampling. Journal of Official Statistics, 14(2), 149-162.
Perez, G., Maji, S. and Sheldon, D. (2024). DISCount: Counting in large image collections with detector-based \
importance sampling. Proceedings of the AAAI Conference on Artificial Intelligence, 38(20).
Särndal, C.-E., Swensson, B. and Wretman, J. (1992). Model Assisted Survey Sampling. Springer."""


def methods_paragraph(result: Estimate, plan: Plan) -> str:
    """One paragraph, a blank line, and a reference a line."""
    images, total = len({ground.image for ground in plan.grounds}), result.total
    ground = f"{images:,} image{'s' * (images > 1)}" + (f", {result.hectares:,.4g} ha" if result.hectares else "")
    opening = (
        f"We divided the surveyed area ({ground}) into {result.patches:,} non-overlapping patches of about "
        f"{plan.frame.side} by {plan.frame.side} pixels with Motes {version('motes')}."
    )
    rule = "assigning each object to the patch that held its centre"
    if result.patches_checked == result.patches:
        return f"{opening} We counted all patches by eye, {rule}, and found {result.objects_checked:,} objects."
    zones = " A zone's estimate was corrected by its own residuals, shrunk towards zero by the weight of one patch."
    return (
        f"{opening} An object detector, which made {result.detections:,} detections, guided a probability sample of "
        f"the patches (after Perez et al. 2024). We drew {result.patches_checked:,} patches without replacement by "
        f"sequential Poisson sampling (Ohlsson 1998; seed {plan.seed}), with probability proportional to the square "
        "root of the sum of a patch's score-weighted detections and its area, each relative to its mean, so that every "
        f"patch could be drawn. We counted the objects in these patches by eye, {rule} ({result.objects_checked:,} "
        f"objects in {100 * result.area_checked:.2g}% of the area). Totals were estimated with a generalised "
        "regression estimator on the detections (Särndal et al. 1992)."
        f"{zones * (len(result.zones) > 1)} Intervals are Student's t intervals from leave-one-out residuals, widened "
        "for skewness (after Johnson 1978) and for half a pseudo-observation of a missed group of objects. "
        f"The estimated total was {total.estimate:,.0f} (95% confidence interval {total.low:,.0f} to "
        f"{total.high:,.0f}). The interval reflects sampling error, and not errors in the counts by eye."
        f"\n\n{_REFERENCES}"
    )
