"""Degrees of freedom and joint tests."""

import numpy as np
from scipy.special import fdtrc

SIGNIFICANCE_LEVEL = 0.05


def compute_satterthwaite_df(*components: tuple[float, float]) -> float:
    """Return Satterthwaite's degrees of freedom for a sum of independent variance estimates.

    Each component is (variance, degrees of freedom). If every variance is zero, the result is the
    first component's degrees of freedom.
    """
    denominator = sum(variance**2 / df for variance, df in components)
    if not denominator:
        _, first_df = components[0]
        return first_df
    total_variance = sum(variance for variance, _ in components)
    return total_variance**2 / denominator


def compute_wald_p_value(values: np.ndarray, covariance: np.ndarray, df: float) -> float:
    """Return the p-value of Wald's F test that all the (q,) `values` are zero.

    `covariance` is (q, q), and `df` is the denominator's degrees of freedom.
    """
    statistic = values @ np.linalg.pinv(covariance, hermitian=True) @ values
    return float(fdtrc(len(values), df, statistic / len(values)))
