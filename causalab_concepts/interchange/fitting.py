"""Fits the bases that swaps use, on all pairs or by cross-validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.geometry import orthonormalize_columns
from causalab_concepts.subspace.independent_pairs import FOLD_COUNT
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.preparation import PreparedConcept
from causalab_concepts.subspace.registry import needs_interchange_task


def add_task_option(
    method_name: str, options: Mapping[str, Any], task: InterchangeTask
) -> dict[str, Any]:
    """Return a copy of `options`, with `task` added if the method trains on the model."""
    if needs_interchange_task(method_name):
        return {**options, "task": task}
    return dict(options)


def fit_site_bases(samples: Sequence[PairSample], fitter: BasisFitter) -> list[np.ndarray]:
    """Return an orthonormal (d, k) basis for each of `samples`: the same pairs at several sites.

    A method with a `fit_at_sites` attribute fits all sites in one call, sharing forward passes.
    """
    fit_at_sites = getattr(fitter.method, "fit_at_sites", None)
    if fit_at_sites is None:
        return [fitter(sample) for sample in samples]
    return [
        orthonormalize_columns(basis) for basis in fit_at_sites(samples, fitter.k, **fitter.options)
    ]


def fit_cross_validated_swaps(
    concept: PreparedConcept, samples: Sequence[PairSample], fitter: BasisFitter
) -> list[Swap]:
    """Return, for each site's sample, a swap that gives each pair a basis fitted without it."""
    fold_indices = concept.independent_pairs.folds
    fold_by_pair = np.zeros(concept.input_pair_count, int)
    fold_by_pair[samples[0].rows] = fold_indices
    site_bases_by_fold = []
    for fold in range(FOLD_COUNT):
        training_samples = [sample.select(fold_indices != fold) for sample in samples]
        site_bases_by_fold.append(fit_site_bases(training_samples, fitter))

    swaps = []
    for site_index, sample in enumerate(samples):
        assert sample.source
        bases = np.array([site_bases[site_index] for site_bases in site_bases_by_fold])
        swaps.append(Swap(sample.source.get_editable_site(), bases, fold_by_pair))
    return swaps
