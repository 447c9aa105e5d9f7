"""Whether periods, units or labels differ, and the controls that take such differences out.

Where both practice and outcomes differ between groups, an action gets the credit for its group. A
group's mean action as a control compares rows within groups instead (Mundlak 1978), with one column
where fixed effects would need one for each group.
"""

import numpy as np
from scipy import special

_ROWS_A_PERIOD = 5
_KNOTS = 9


def chance_of_spread(residuals: np.ndarray, groups: np.ndarray, cells: np.ndarray) -> float:
    """The p-value of the groups' differences in any column of the residuals, shape [rows, columns].

    Rows of one group that share one of the `cells` may depend on each other. The statistic is an
    analysis of variance with Satterthwaite's degrees of freedom, so variances may differ.
    """
    pairs, cell = np.unique(groups * (cells.max() + 1) + cells, return_inverse=True)
    group, sums = pairs // (cells.max() + 1), _sums(residuals, cell)
    squares = np.square(sums)
    total = squares.sum(axis=0)
    products = np.square(_sums(squares, group)).sum(axis=0) - np.square(squares).sum(axis=0)
    testable = products > 1e-9 * total**2
    freedom = total[testable] ** 2 / products[testable]
    ratio = np.square(_sums(sums, group)).sum(axis=0)[testable] / total[testable]
    return float(special.chdtrc(freedom, ratio * freedom).min(initial=1) * residuals.shape[1])


def share_of_variance(residuals: np.ndarray, groups: np.ndarray) -> float:
    """The correlation of two residuals of one group, from 0 to 1."""
    sizes, total = np.bincount(groups), np.square(residuals).sum()
    if not (total and (pairs := sizes @ (sizes - 1))):
        return 0.0
    covariance = (np.square(np.bincount(groups, residuals)).sum() - total) / pairs
    return float(np.clip(covariance * len(residuals) / total, 0, 1))


def periods(clock: np.ndarray, units: np.ndarray, most: int | None = None) -> np.ndarray:
    """Each row's period. One has several units' rows, or else one unit's at several times."""
    moments = np.unique(clock, return_inverse=True)[1]
    cells = np.unique(moments * (units.max() + 1) + units) // (units.max() + 1)
    size = max(len(cells) / most if most else 0, _ROWS_A_PERIOD)
    return np.unique(np.searchsorted(cells, moments) // size, return_inverse=True)[1]


def group_means(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the mean of the values in its group, and that of the group's other rows."""
    sums, sizes = _sums(values, groups)[groups], np.bincount(groups)[groups, None]
    return sums / sizes, (sums - values) / np.maximum(sizes - 1, 1)


def trend(clock: np.ndarray) -> np.ndarray:
    """The basis of a piecewise linear function of time, shape [rows, knots]."""
    knots = np.unique(np.quantile(clock, np.linspace(0, 1, _KNOTS)))
    return np.column_stack([np.interp(clock, knots, peak) for peak in np.eye(len(knots))])


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in values.T])
