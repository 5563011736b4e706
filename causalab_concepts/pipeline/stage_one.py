"""Stage 1: fit each concept's subspace to its pairs' activations, and give it a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from causalab_concepts.core.sites import Layer
from causalab_concepts.data.pairs import Pairs
from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.robustness.rated_pairs import rated_effect, summarize_rated_effects
from causalab_concepts.pipeline.settings import SubspaceConfig
from causalab_concepts.subspace.fit import fit_subspaces
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.result import Subspace


@dataclass(frozen=True)
class StageOne:
    """The results of Stage 1. All but `analyses` are keyed by concept.

    Attributes:
        subspaces: The fitted subspaces, with their verdicts.
        layer_separation: The held-out separation of the two sides at each layer that was searched.
        pairs: The pairs that were fitted, for the report.
        truncated_rows: The row numbers of the pairs that exceeded the model's length limit.
        analyses: The causal ranking of the layers, and the effects on rated pairs, if any.
    """

    subspaces: Mapping[str, Subspace] = field(default_factory=dict)
    layer_separation: Mapping[str, dict[Layer, float]] = field(default_factory=dict)
    pairs: Mapping[str, Pairs] = field(default_factory=dict)
    truncated_rows: Mapping[str, list[int]] = field(default_factory=dict)
    analyses: Mapping[str, Analysis] = field(default_factory=dict)


@dataclass(frozen=True)
class EncodedPairs:
    """A concept's pairs with their activations, and the row numbers of the truncated pairs."""

    pairs: Pairs
    activations: PairActivations
    truncated_rows: list[int] = field(default_factory=list)


def _select_layer_mode(settings: SubspaceConfig) -> Literal["concatenate", "each", "best"]:
    if settings.layers == "auto":
        return "best"
    return "each" if settings.per_layer else "concatenate"


def run_stage_one(
    concepts: Mapping[str, EncodedPairs],
    settings: SubspaceConfig,
    seed: int,
    progress: bool = False,
    basis: np.ndarray | None = None,
    layer_ranking: Analysis | None = None,
) -> StageOne:
    """Return a subspace with a verdict for each of `concepts`.

    Args:
        basis: A (d, k) basis that was fitted elsewhere. It is tested, and none is fitted.
        layer_ranking: The layers ranked by their causal effect. It overrides the choice of a layer
            by held-out separation.
    """
    subspaces = fit_subspaces(
        {name: encoded.activations for name, encoded in concepts.items()},
        settings.k_features,
        settings.method if basis is None else basis,
        layers=_select_layer_mode(settings),
        best_layers=settings.best_layers,
        layer=layer_ranking.figures["layer"] if layer_ranking else None,
        options=settings.options,
        splits=settings.splits,
        seed=seed,
        progress=progress,
    )
    pairs_by_concept = {name: encoded.pairs for name, encoded in concepts.items()}
    effects_on_ratings = {}
    for name, pairs in pairs_by_concept.items():
        if pairs.outcome is not None:
            effects_on_ratings[name] = rated_effect(subspaces[name], pairs.outcome, pairs.cluster)
    analyses: dict[str, Analysis] = {}
    if layer_ranking:
        analyses["layers"] = layer_ranking
    if effects_on_ratings:
        analyses["rated_pairs"] = summarize_rated_effects(effects_on_ratings)
    return StageOne(
        subspaces=subspaces.by_name,
        layer_separation=subspaces.separation,
        pairs=pairs_by_concept,
        truncated_rows={name: encoded.truncated_rows for name, encoded in concepts.items()},
        analyses=analyses,
    )
