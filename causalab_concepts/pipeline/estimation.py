"""Translates observations and settings into calls of Stage 2's estimators."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from causalab_concepts.core.activations import Activations
from causalab_concepts.data.observations import Observations
from causalab_concepts.effects.api import estimate_effect
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError
from causalab_concepts.pipeline.settings import EffectConfig, PanelConfig
from causalab_concepts.subspace.result import Subspace


def build_design_arguments(observations: Observations) -> dict[str, Any]:
    """Return the keyword arguments that describe the sampling design to an estimator."""
    return {
        "covariates": observations.covariates,
        "cluster": observations.cluster,
        "weights": observations.weights,
        "fixed_effects": observations.fixed_effects,
        "trials": observations.trials,
    }


def build_panel_arguments(observations: Observations, panel: PanelConfig) -> dict[str, Any]:
    """Return the keyword arguments of a panel estimator, for observations of one outcome.

    Counts with `trials` become proportions, weighted by their trials. Fixed effects other than the
    panel's unit and time become covariates.
    """
    outcome_name = str(observations.outcome.name)
    weights = observations.weights
    trials: pd.Series | int = 1
    if observations.trials is not None:
        if panel.aggregate == "sum":
            raise InputError(
                "`panel.aggregate` is 'sum', but proportions of `data.trials` cannot be summed. "
                "Set `panel.aggregate: mean`."
            )
        trials = observations.trials
        weights = observations.trials if weights is None else trials * weights
    table = observations.usable_table
    frame = table.frame.assign(**{outcome_name: observations.outcome / trials})
    # The outcome column is numeric by now, so its missing-value codes must not apply again.
    missing_codes = {**table.missing, outcome_name: []}
    other_fixed_effects = pd.DataFrame(observations.fixed_effects).drop(
        columns=[panel.unit, panel.time], errors="ignore"
    )
    return {
        **panel.model_dump(exclude={"concept", "estimators"}),
        "outcome": outcome_name,
        "frame": replace(table, frame=frame, codes={}, missing=missing_codes),
        "covariates": pd.concat([observations.covariates, other_fixed_effects], axis=1),
        "weights": weights,
    }


def estimate_outcome_effect(
    subspaces: Mapping[str, Subspace],
    activations: Activations,
    observations: Observations,
    settings: EffectConfig,
    seed: int,
    progress: bool = False,
) -> Effect:
    """Return the effects of the concepts of `subspaces` on the one outcome of `observations`."""
    arguments = settings.build_estimator_arguments()
    scales = settings.scale
    if isinstance(scales, dict):  # it may name a concept that is not in this fit
        arguments["scale"] = {name: scales[name] for name in subspaces if name in scales}
    if Options.of(arguments).real_edits:
        directed_concepts = [name for name, subspace in subspaces.items() if subspace.directed]
        arguments |= observations.labels.get_fit_arguments(directed_concepts)
    return estimate_effect(
        observations.outcome,
        activations,
        subspaces,
        texts=observations.texts if observations.by_text else None,
        allow_rejected=settings.allow_rejected,
        seed=seed,
        progress=progress,
        **build_design_arguments(observations),
        **arguments,
    )
