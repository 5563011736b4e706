"""DML with a manifold's intrinsic coordinates as the treatment."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.grouping import encode_distinct_rows
from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.crossfit import cross_fit
from causalab_concepts.effects.design.builder import build_design
from causalab_concepts.effects.design.folds import count_folds
from causalab_concepts.effects.nuisance.interface import Controls
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.partially_linear.score import LinearFunctional
from causalab_concepts.errors import InputError
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.manifolds.splines import Spline, embed_periodic_coordinates
from causalab_concepts.subspace.geometry import compute_coordinates

UNSUPPORTED_OPTIONS = ("pair_uncertainty", "scale")


def _build_treatment_matrix(spline: Spline, intrinsic_coordinates: np.ndarray) -> np.ndarray:
    """Return each open coordinate as it is, then the periodic ones as cosines and sines."""
    open_coordinates = intrinsic_coordinates[:, ~spline.is_periodic]
    periodic_features = embed_periodic_coordinates(intrinsic_coordinates, spline.periods)
    return np.hstack([open_coordinates, periodic_features])


def manifold_effect(
    y: ArrayLike,
    activations: ArrayLike,
    manifold: Manifold,
    covariates: Any = None,
    cluster: Any = None,
    *,
    weights: ArrayLike | None = None,
    fixed_effects: Any = None,
    trials: ArrayLike | None = None,
    **options: Any,
) -> Analysis:
    """Estimate each value's effect against the first, with R held fixed. See `estimate_effect`.

    Args:
        y: (n,) outcome.
        activations: (n, d) of the observed texts.
        manifold: From `fit_manifold`, in a subspace.

    Returns:
        A row for each later `value`, with the estimate and its interval in units of `y`.

    Examples:
        >>> effect = cc.manifold_effect(np.arange(96) % 12 + noise[:96], dates, year, min_overlap=0)
        >>> effect.table()["value"].tolist() == months[1:]
        True
    """
    subspace = manifold.subspace
    if subspace is None:
        raise InputError(
            "`manifold` must lie in a tested subspace, got one in principal components. Pass "
            "`subspace=` to fit_manifold."
        )
    settings = Options.of(options, UNSUPPORTED_OPTIONS)
    matrix = manifold.check(activations)
    if settings.controls == "outcome":
        raise InputError(
            "The effect along a manifold takes `controls` of residual or covariates, got outcome."
        )
    folds = count_folds(settings.folds)
    design = build_design(
        y, encode_distinct_rows(matrix), covariates, cluster, weights, folds, fixed_effects, trials
    )
    spline = manifold.spline
    intrinsic_coordinates = spline.find_nearest_coordinates(
        compute_coordinates(matrix, subspace.basis)
    )
    treatments = _build_treatment_matrix(spline, intrinsic_coordinates)
    controls = Controls(matrix, subspace.basis, settings.controls == "residual")
    nuisance_fit = cross_fit(design, treatments, controls, settings)
    regression = nuisance_fit.fit_regression(design)

    treatments_by_value = _build_treatment_matrix(spline, manifold.values.knots)
    contrasts = treatments_by_value[1:] - treatments_by_value[0]
    estimates = regression.estimate_functional(LinearFunctional(contrasts, contrasts))
    reference_name, *other_names = map(str, manifold.values.names)
    row_labels = [{"value": name} for name in other_names]
    rows = tabulate_estimates(zip(row_labels, estimates, strict=True))
    identity = np.eye(treatments.shape[1])
    figures = {
        "theta": regression.theta.tolist(),
        "joint_p_value": regression.compute_joint_p_value(LinearFunctional(identity, identity)),
        "overlap": nuisance_fit.overlap,
    }

    title = "The outcome along the manifold"
    if subspace.verdict != "clean":
        title += " (exploratory)"
    functional_form = "one smooth cycle" if spline.is_periodic.any() else "a straight line"
    explanation = (
        f"Each value's effect against {reference_name}, modelled as {functional_form} in the "
        "intrinsic coordinate, with all else held fixed. These intervals treat the manifold as "
        "known."
    )
    return Analysis(title, explanation, rows, "intervals", figures)
