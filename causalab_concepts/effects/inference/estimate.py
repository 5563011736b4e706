"""A point estimate with its standard error, confidence interval and p-value."""

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtr, stdtrit

NORMAL_DF = 1e9  # degrees of freedom at which Student's t is the normal distribution
MAX_FIXED_POINT_DECIMALS = 6


class Estimate(BaseModel, frozen=True):
    """An estimate with its 95% interval. `se`² is `se_observations`² + `se_pairs`².

    Examples:
        >>> isinstance(effect.per_edit, cc.Estimate), round(effect.per_edit.estimate)
        (True, 1)
    """

    estimate: float
    se: float
    ci_low: float
    ci_high: float
    p_value: float
    se_observations: float
    se_pairs: float

    @classmethod
    def from_variance(
        cls, value: float, variance: float, df: float = NORMAL_DF, pair_variance: float = 0
    ) -> Estimate:
        """Return `value` with its t interval and its two-sided p-value against zero.

        `variance` comes from sampling the observations, and `pair_variance` from sampling the
        pairs. `df` is the degrees of freedom of their sum.
        """
        se = np.sqrt(variance + pair_variance)
        margin = stdtrit(df, 0.975) * se
        p_value = 2 * stdtr(df, -abs(value) / se) if se else float(value == 0)
        return cls(
            estimate=value,
            se=se,
            ci_low=value - margin,
            ci_high=value + margin,
            p_value=p_value,
            se_observations=np.sqrt(variance),
            se_pairs=np.sqrt(pair_variance),
        )

    def __str__(self) -> str:
        """Return the estimate and its interval, to the second significant digit of the SE."""
        se_exponent = np.floor(np.log10(self.se or 1))
        decimals = int(max(1 - se_exponent, 0))
        spec = f".{decimals}f" if decimals <= MAX_FIXED_POINT_DECIMALS else ".3g"
        return f"{self.estimate:{spec}} [{self.ci_low:{spec}}, {self.ci_high:{spec}}]"
