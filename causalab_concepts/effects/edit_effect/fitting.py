"""Fits the effect of the pairs' edits under the user's options."""

from collections.abc import Mapping, Sequence

import numpy as np

from causalab_concepts.effects.crossfit import limit_threads
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.edit_effect.estimator import EditEffectEstimator
from causalab_concepts.effects.edit_effect.result import EditEffects
from causalab_concepts.effects.options import Options
from causalab_concepts.subspace.result import Subspace


def select_directed_subspaces(subspaces: Mapping[str, Subspace]) -> dict[str, Subspace]:
    """Return the subspaces of the concepts that have a negative and a positive side."""
    return {concept: subspace for concept, subspace in subspaces.items() if subspace.directed}


def fit_unscaled_edit_effects(
    design: Design,
    activations: np.ndarray,
    texts: np.ndarray | None,
    subspaces: Mapping[str, Subspace],
    folds: np.ndarray,
    options: Options,
    covariate_names: Sequence[str] = (),
) -> EditEffects:
    """Return the fits of ψ for directed `subspaces`, with no scales and no labels applied."""
    estimator = EditEffectEstimator(
        design=design,
        activations=activations,
        texts=texts,
        subspaces=subspaces,
        folds=folds,
        includes_pair_variance=options.pair_uncertainty != "none",
        seed=options.seed,
        covariate_names=covariate_names,
    )
    with limit_threads(options):
        return EditEffects(estimator, estimator.fit_concepts(), {})
