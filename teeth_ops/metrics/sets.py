"""Scores of a generated set against a reference set, from their distance matrices."""

import numpy as np


def _without_self(within: np.ndarray) -> np.ndarray:
    return within + np.diag(np.full(len(within), np.inf))


def one_nna(generated: np.ndarray, reference: np.ndarray, between: np.ndarray) -> float:
    """How often a shape's nearest neighbour is of its own set, in percent. 50 is ideal for sets of equal size.

    The distances are within each set, and `between` has a row for each generated shape.
    """
    own = np.concatenate([_without_self(generated).min(1), _without_self(reference).min(1)])
    return float(100 * np.mean(own < np.concatenate([between.min(1), between.min(0)])))


def coverage(between: np.ndarray) -> float:
    """The percentage of reference shapes that are some generated shape's nearest."""
    return 100 * len(np.unique(between.argmin(1))) / between.shape[1]


def minimum_matching(between: np.ndarray) -> float:
    """The mean distance from a reference shape to its nearest generated one."""
    return float(between.min(0).mean())


def uniqueness(generated: np.ndarray, reference: np.ndarray) -> float:
    """The percentage of shapes far from every earlier one: farther than the reference's closest 1% of neighbours."""
    threshold = np.percentile(_without_self(reference).min(1), 1)
    return float(100 * np.mean(~np.tril(generated <= threshold, -1).any(1)))
