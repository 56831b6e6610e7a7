import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from teeth_ops.metrics import sets
from teeth_ops.metrics.set_distances import chamfer_matrix, tooth_clouds


def test_chamfer_matrix_matches_kd_trees(pairs):
    first = [tooth_clouds(made.pre) for made in pairs]
    second = [tooth_clouds(made.post.without([11, 47])) for made in pairs[:3]]

    def naive(a, b):
        a, b = a.reshape(-1, 3), b.reshape(-1, 3)
        return np.mean(cKDTree(a).query(b)[0] ** 2) + np.mean(cKDTree(b).query(a)[0] ** 2)

    for others in (first, second):
        np.testing.assert_allclose(
            chamfer_matrix(first, others), [[naive(a, b) for b in others] for a in first], rtol=1e-4
        )


def test_two_halves_of_a_set_are_alike_and_a_shifted_one_is_not():
    a, b = np.random.default_rng(0).normal(size=(2, 500, 4))
    assert sets.one_nna(cdist(a, a), cdist(b, b), cdist(a, b)) == pytest.approx(50, abs=5)
    assert sets.one_nna(cdist(a, a), cdist(b, b), cdist(a + 5, b)) > 99
    assert sets.coverage(cdist(b, b)) == 100 and sets.minimum_matching(cdist(b, b)) == 0


def test_duplicates_are_not_unique():
    a = np.random.default_rng(0).normal(size=(200, 4))
    doubled = np.concatenate([a[:100], a[:100]])
    assert sets.uniqueness(cdist(a, a), cdist(a, a)) > 98
    assert sets.uniqueness(cdist(doubled, doubled), cdist(a, a)) <= 50
