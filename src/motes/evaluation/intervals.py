"""What the 95% confidence intervals of counts share."""

from statistics import NormalDist


def student_t(degrees: int) -> float:
    """The 97.5th percentile of Student's t, within 0.001 from 8 degrees of freedom on.

    This is its expansion about the normal (Abramowitz and Stegun 26.7.5). SciPy would be slow to import.
    """
    z = NormalDist().inv_cdf(0.975)
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))
