"""The public functions of Stage 2: effects by double machine learning (§7.2)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.grouping import encode_distinct_rows, encode_labels
from causalab_concepts.effects.arguments import (
    build_labels,
    check_texts_are_readable,
    get_natural_texts,
    name_covariate_columns,
    name_subspaces,
    select_argument_rows,
)
from causalab_concepts.effects.crossfit import cross_fit
from causalab_concepts.effects.design.builder import build_design
from causalab_concepts.effects.design.columns import require_aligned_indexes
from causalab_concepts.effects.design.covariates import encode_covariates
from causalab_concepts.effects.design.folds import count_folds
from causalab_concepts.effects.nuisance.interface import Controls
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.partially_linear.score import LinearFunctional
from causalab_concepts.effects.result import Effect, TableEffect
from causalab_concepts.effects.sample import ObservedSample, build_design_for_options
from causalab_concepts.errors import InputError, prefix_input_errors
from causalab_concepts.subspace.decomposition import validate_and_join_bases
from causalab_concepts.subspace.gate import select_usable_subspaces
from causalab_concepts.subspace.result import Subspace

PER_ROW_ARGUMENTS = (
    "covariates",
    "cluster",
    "weights",
    "trials",
    "texts",
    "fixed_effects",
    "labels",
    "label_probability",
)


def estimate_effect(
    y: ArrayLike,
    activations: ArrayLike,
    subspace: Subspace | Mapping[str, Subspace],
    covariates: Any = None,
    cluster: Any = None,
    *,
    weights: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    texts: ArrayLike | None = None,
    fixed_effects: Any = None,
    labels: Any = None,
    label_probability: ArrayLike | None = None,
    allow_rejected: bool = False,
    **options: Any,
) -> Effect:
    """Estimate each concept's effect on `y`, adjusting for the rest of the text and covariates.

    Args:
        y: (n,) outcome.
        activations: (n, d), from the model and site that the subspace was fitted at.
        subspace: One, or several by name. One that fails a gate is left out, if any passes.
        covariates: An array or DataFrame; columns of labels become indicators.
        cluster: (n,) labels of dependent rows, used for both folds and standard errors. A list or
            a table of such columns clusters in several ways.
        weights: (n,) positive sampling weights.
        trials: (n,) the denominators of counts `y`. Effects are then on the proportion.
        texts: (n,) the texts or their ids; by default, identical activations mean identical texts.
        fixed_effects: (n,) labels of groups, such as senders, to compare only within; or several
            such columns.
        labels: Gold-standard labels of a random subsample, which correct `per_edit` for measurement
            error: (n,) with 1, 0, 0.5 for neither and NaN for none, or such columns by concept.
        label_probability: (n,) each labelled row's sampling probability, if these differ.
        allow_rejected: Continue although a verdict is `none`.
        options: See `Options`.

    Returns:
        The effects, in units of `y`. Start with `per_edit`.

    Raises:
        Refused: If no subspace passed Stage 1, or the rest of the text leaves no overlap.

    Examples:
        >>> fit = cc.estimate_effect(y, states, praise)
        >>> round(fit.per_edit.estimate), round(fit.unadjusted.per_edit.estimate)
        (1, 3)
    """
    settings = Options.of(options)
    require_aligned_indexes(
        y=y,
        activations=activations,
        texts=texts,
        covariates=covariates,
        labels=labels,
        label_probability=label_probability,
    )
    all_subspaces = name_subspaces(subspace)
    usable_subspaces, refusals = select_usable_subspaces(all_subspaces, allow_rejected)
    natural_texts = get_natural_texts(activations, texts)
    if natural_texts is not None and not allow_rejected:
        check_texts_are_readable(activations, natural_texts)
    matrix, _ = validate_and_join_bases(activations, usable_subspaces)
    if texts is None:
        text_codes = encode_distinct_rows(matrix)
    else:
        text_codes, _ = encode_labels(texts, len(matrix), "texts")
    design = build_design_for_options(
        y,
        text_codes,
        settings,
        covariates=covariates,
        cluster=cluster,
        weights=weights,
        fixed_effects=fixed_effects,
        trials=trials,
    )

    directed_concepts = [name for name in all_subspaces if all_subspaces[name].directed]
    scales = settings.resolve_scales(directed_concepts)
    gold_labels = build_labels(labels, label_probability, directed_concepts, len(design))
    if gold_labels.sides and not settings.real_edits:
        raise InputError(
            "`labels` need `learner: auto` and `controls: residual`, got "
            f"{settings.learner!r} and {settings.controls!r}. For another fit, call "
            "labelled_effects."
        )
    gold_labels.reject_explicit_scales(scales)

    covariate_names = []
    if settings.real_edits and covariates is not None:
        covariate_names = name_covariate_columns(covariates, len(design))
    sample = ObservedSample(
        design, matrix, natural_texts, settings, scales, gold_labels, covariate_names
    )
    effect = sample.estimate_effects(usable_subspaces)
    return replace(effect, refused={**refusals, **effect.refused})


def estimate_effects(
    outcomes: Any, activations: ArrayLike, subspace: Subspace | Mapping[str, Subspace], **given: Any
) -> dict[str, Effect]:
    """Run `estimate_effect` for each column of `outcomes`, on the rows where it is not missing.

    Pass the result to `adjust` for p-values and intervals that allow for the number of tests.

    Args:
        outcomes: A DataFrame of n rows.
        activations: (n, d).
        **given: The other arguments of `estimate_effect`.

    Returns:
        Each outcome's `Effect`, by its name.

    Examples:
        >>> fits = cc.estimate_effects(pd.DataFrame({"y": y, "noise": noise}), states, praise)
        >>> [abs(round(fit.per_edit.estimate)) for fit in fits.values()]
        [1, 0]
    """
    frame = pd.DataFrame(outcomes)
    effects = {}
    for name, column in frame.items():
        rows = np.flatnonzero(column.notna())
        arguments = dict(given)
        for key in PER_ROW_ARGUMENTS:
            if key in given:
                arguments[key] = select_argument_rows(given[key], key, rows, len(frame))
        y = column.iloc[rows] if isinstance(outcomes, pd.DataFrame) else column.to_numpy()[rows]
        with prefix_input_errors(str(name)):
            selected = select_argument_rows(activations, "activations", rows, len(frame))
            effect = estimate_effect(y, selected, subspace, **arguments)
        effects[str(name)] = replace(effect, rows=rows)
    return effects


def double_ml(
    y: ArrayLike,
    treatments: Any,
    covariates: Any,
    cluster: Any = None,
    *,
    weights: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    fixed_effects: Any = None,
    **options: Any,
) -> TableEffect:
    """Estimate the effects of numeric treatments by double machine learning, with no texts.

    Args:
        y: (n,) outcome.
        treatments: (n, k) numbers, or a DataFrame of them.
        covariates: (n, p) the controls. With `learner="ridge"` they are penalised. The other
            arguments are those of `estimate_effect`.

    Returns:
        A fit whose `estimates` has each treatment's effect by its name, in units of `y` per unit of
        that treatment.

    Examples:
        >>> fit = cc.double_ml(y, pd.DataFrame({"good": good}), upmarket[:, None])
        >>> round(fit.estimates["good"].estimate, 1)
        1.0
    """
    frame = pd.DataFrame(treatments)
    settings = Options.of(options, excluded=("pair_uncertainty", "scale"))
    if settings.controls == "outcome":
        raise InputError(
            "`controls` cannot be 'outcome' in double_ml, which always adjusts for the covariates "
            "themselves. Leave it out."
        )
    require_aligned_indexes(y=y, treatments=treatments, covariates=covariates)
    treatment_matrix = validate_matrix(frame, "treatments").astype(float)
    row_count, treatment_count = treatment_matrix.shape
    folds = count_folds(settings.folds)
    design = build_design(
        y, np.arange(row_count), covariates, cluster, weights, folds, fixed_effects, trials
    )

    # The learner may penalize the covariates, but not the indicators of small fixed effects.
    covariate_count = encode_covariates(covariates, row_count, []).shape[1]
    control_columns, indicator_columns = np.hsplit(design.covariates, [covariate_count])
    if control_columns.size == 0:
        control_columns = np.zeros((row_count, 1))
    controls = Controls.plain(control_columns)
    design = replace(design, covariates=indicator_columns)

    fit = cross_fit(design, treatment_matrix, controls, settings)
    regression = fit.fit_regression(design)
    identity = np.eye(treatment_count)
    estimates = regression.estimate_functional(LinearFunctional(identity, identity))
    names = [str(name) for name in frame.columns]
    estimates_by_name = dict(zip(names, estimates, strict=True))
    return TableEffect(names, design, fit, regression, controls, estimates_by_name)
