"""How an effect varies with a numeric moderator, such as a reader's age."""

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.effects.algebra import compute_barycentric_coordinates
from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.design.columns import get_column_name
from causalab_concepts.effects.design.design import MIN_ROWS, Design
from causalab_concepts.effects.inference.significance import SIGNIFICANCE_LEVEL
from causalab_concepts.effects.result import Effect
from causalab_concepts.effects.robustness.heterogeneity import estimate_heterogeneous_effects
from causalab_concepts.errors import InputError

GRID_QUANTILES = np.linspace(0.05, 0.95, 7)
MIN_DISTINCT_VALUES_FOR_KNOT = 5


def validate_moderator(design: Design, values: ArrayLike, name: str) -> np.ndarray:
    """Return `values` as (n,) floats, with NaN where the moderator `name` is missing."""
    try:
        column = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold numbers: {error}. For labels, use subgroups."
        ) from error
    if column.shape != (len(design),):
        raise InputError(
            f"{name} needs a number, or NaN, for each of {len(design)} rows, got shape "
            f"{column.shape}."
        )
    is_infinite = np.isinf(column)
    if is_infinite.any():
        raise InputError(f"{name} is infinite in row {is_infinite.argmax()}. Use a number or NaN.")
    _, value_counts = np.unique(column[~np.isnan(column)], return_counts=True)
    nonmodal_count = value_counts.sum() - value_counts.max(initial=0)
    if nonmodal_count < MIN_ROWS:
        raise InputError(
            f"{name} needs {MIN_ROWS} rows that differ from its most frequent value, got "
            f"{nonmodal_count}."
        )
    return column


class _MedianKnotLinearSpline:
    """A linear spline of the moderator, with a knot at its median if the data support one."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        sqrt_weights = np.sqrt(weights)
        self.mean = np.average(values, weights=sqrt_weights**2)
        self.sd = values.std()
        self._knot = np.median(values)
        smaller_side_count = min((values < self._knot).sum(), (values > self._knot).sum())
        has_enough_values = len(np.unique(values)) >= MIN_DISTINCT_VALUES_FOR_KNOT
        self.has_knot = has_enough_values and smaller_side_count >= MIN_ROWS
        # The kink term is orthogonalised, so the slope equals that of a straight-line fit.
        self._kink_trend = np.polyfit(
            values - self.mean, np.abs(values - self._knot), 1, w=sqrt_weights
        )

    def build_basis(self, values: np.ndarray) -> np.ndarray:
        """Return the (n, 1 or 2) linear term and any kink term, in SDs of the moderator."""
        centered = values - self.mean
        terms = [centered]
        if self.has_knot:
            terms.append(np.abs(values - self._knot) - np.polyval(self._kink_trend, centered))
        return np.column_stack(terms) / self.sd


def moderator_effects(effect: Effect, values: ArrayLike, name: str | None = None) -> Analysis:
    """Estimate each concept's effect along (n,) `values`, its slope, and a test of linearity.

    The curve has one knot, at the median, since a straight line can show spurious effects at the
    extremes. Rows where the value is NaN get a separate effect, which is not reported.

    Args:
        effect: A fit.
        values: A number for each row, determined before its text was written.
        name: The moderator's name.

    Returns:
        A row for each concept and each value `at` which the effect per edit is given.

    Examples:
        >>> along = cc.moderator_effects(effect, np.arange(400) % 50, "age").table()
        >>> set(along["estimate"].round())
        {1.0}
    """
    name = name or get_column_name(values, "the moderator")
    column = validate_moderator(effect.design, values, name)
    is_observed = ~np.isnan(column)
    missing_count = (~is_observed).sum()
    spline = _MedianKnotLinearSpline(column[is_observed], effect.design.weights[is_observed])
    grid = np.unique(np.quantile(column[is_observed], GRID_QUANTILES, method="nearest"))

    imputed = np.where(is_observed, column, spline.mean)
    moderators = spline.build_basis(imputed) * is_observed[:, None]
    grid_moderators = spline.build_basis(grid)
    if missing_count:
        moderators = np.column_stack([moderators, ~is_observed])
        grid_moderators = np.column_stack([grid_moderators, np.zeros(len(grid))])
    vertices = np.eye(1 + moderators.shape[1])
    slope_contrast = (vertices[1] - vertices[0]) / spline.sd
    contrast_matrix = np.vstack([slope_contrast, compute_barycentric_coordinates(grid_moderators)])
    hypotheses = [vertices[[2]] - vertices[0]] if spline.has_knot else []  # the kink term is zero
    results = estimate_heterogeneous_effects(effect, moderators, contrast_matrix, hypotheses)

    slope_rows = []
    curve_rows = []
    linearity_p_values = {}
    sentences = []
    for concept, result in results.items():
        slope, *curve = result.estimates
        slope_rows.append(({"concept": concept}, slope))
        for value, estimate in zip(grid, curve, strict=True):
            curve_rows.append(({"concept": concept, "at": value}, estimate))
        sentence = f"For each unit of {name}, the effect of {concept} changes by {slope}"
        if spline.has_knot:
            (p_value,) = result.p_values
            linearity_p_values[concept] = p_value
            if p_value < SIGNIFICANCE_LEVEL:
                sentence += f", but not linearly (p = {p_value:.2g})"
        sentences.append(f"{sentence}.")
    if missing_count:
        sentences.append(f"{name} is missing in {missing_count:,} rows.")
    sentences.append(f"This describes effect heterogeneity, and not a causal effect of {name}.")
    return Analysis(
        title=f"Effects along {name}",
        explanation=" ".join(sentences),
        rows=tabulate_estimates(curve_rows),
        plot="moderator",
        figures={"moderator": name, "linearity_p_value": linearity_p_values},
        details={"slopes": tabulate_estimates(slope_rows)},
    )
