"""`layers: auto`. The choice uses the pairs alone, never an outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from causalab_concepts.subspace.diagnostics.held_out import compute_held_out_statistics
from causalab_concepts.subspace.diagnostics.thresholds import MAX_DIRECTION_P_VALUE
from causalab_concepts.subspace.fit_settings import FitSettings
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.independent_pairs import IndependentPairs
from causalab_concepts.subspace.pair_sample import split_by_layer
from causalab_concepts.subspace.registry import AUTO_CANDIDATES, AUTO_METHOD, get_method


def _build_search_fitters(settings: FitSettings) -> list[BasisFitter]:
    method_names: Sequence[str]
    if settings.method_name == AUTO_METHOD:
        method_names = AUTO_CANDIDATES
    elif settings.method_name in AUTO_CANDIDATES:
        method_names = [settings.method_name]
    else:
        # Other methods may be slow or tied to one layer, so the first candidate is their proxy.
        method_names = [AUTO_CANDIDATES[0]]
    k = 1 if settings.k == "auto" else settings.k
    return [BasisFitter(get_method(name), k) for name in method_names]


def compute_layer_separations(
    independent_pairs: IndependentPairs, settings: FitSettings, layer_count: int
) -> list[float]:
    """Return the best held-out separation at each of `layer_count` concatenated layers."""
    fitters = _build_search_fitters(settings)
    separations = []
    for pairs in split_by_layer(independent_pairs.pairs, layer_count):
        layer_pairs = replace(independent_pairs, pairs=pairs)
        separation = max(
            compute_held_out_statistics(layer_pairs, fitter).separation for fitter in fitters
        )
        separations.append(separation)
    return separations


def select_best_layer_indices(
    separations: Mapping[str, list[float]],
    direction_p_values: Mapping[str, float],
    selected_count: int,
) -> list[int]:
    """Return, in ascending order, the indices of the layers with the largest mean separation.

    Both mappings are by concept. The mean is over the concepts whose pairs share a direction, or
    over all the concepts if there is no such one.
    """
    names = [name for name in separations if direction_p_values[name] <= MAX_DIRECTION_P_VALUE]
    if not names:
        names = list(separations)
    mean_separations = np.mean([separations[name] for name in names], axis=0)
    ranking = np.argsort(-mean_separations, kind="stable")
    return sorted(ranking[:selected_count].tolist())
