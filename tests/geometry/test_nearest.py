import numpy as np
import pytest
from scipy.spatial import KDTree

from motes.geometry.pairing import nearest_candidates


@pytest.mark.parametrize(("count", "spread"), [(1, 50), (3, 50), (2000, 4000), (2000, 3), (2000, 1)])
def test_the_nearest_points_are_those_of_scipy_even_far_from_the_origin_or_on_one_spot(count, spread):
    points, others = np.random.default_rng(0).integers(spread, size=(2, count, 2)) / 8 + 5e6
    rows, columns = nearest_candidates(points, others, 4)
    expected = KDTree(others).query(points, range(1, min(count, 4) + 1))[0]
    np.testing.assert_allclose(np.linalg.norm(points[rows] - others[columns], axis=1), expected.ravel(), rtol=1e-6)
    assert len(set(zip(rows, columns, strict=True))) == len(rows)
