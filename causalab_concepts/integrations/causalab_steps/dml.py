"""Stage 2 on an `outcome`, from the harvests of a concept's pairs and of the examples.

It takes the pairs, and not only a `weight`, because the verdict and the interval need them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.core.config_base import normalize_name_list, validate_config
from causalab_concepts.data.parsing import text_cells
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.integrations.causalab_steps.step_io import (
    STAGE_ONE_OUTPUTS,
    StepCall,
    convert_to_host_errors,
)
from causalab_concepts.integrations.causalab_steps.subspace_fit import (
    CONCEPT_NAME,
    FIT_INPUTS,
    build_pairs,
    fit_step_subspace,
    read_pair_harvests,
    read_step_pairs,
    read_subspace_config,
)
from causalab_concepts.manifolds.fitting import fit_manifold
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.execution import iterate_stage_two_results, write_final_results
from causalab_concepts.pipeline.observation_checks import read_validated_observations
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.sensitivity import SubspaceRefitter
from causalab_concepts.pipeline.settings import CurveConfig, StageTwoConfig
from causalab_concepts.sources.precomputed import TextEmbeddings
from causalab_concepts.subspace.result import Subspace

# Each input that names columns of the `outcome` table, with its key in `data`.
COLUMN_KEYS = {"column": "outcome", "covariates": "covariates", "outcome_cluster": "cluster"}
SECTION_INPUTS = ("effect", "sensitivity", "panel")
CONTROL_INPUTS = ("control_negative", "control_positive")
EXAMPLE_NUMBER_COLUMN = "example number"
INPUTS = (
    *FIT_INPUTS,
    "weight",
    "acts",
    "outcome",
    *COLUMN_KEYS,
    "data",
    *SECTION_INPUTS,
    "manifold",
    *CONTROL_INPUTS,
    "control_texts",
)


def _build_data_section(step: StepCall, examples: TextEmbeddings) -> dict[str, Any]:
    """Return a study's `data` section, whose table is the step's `outcome`."""
    table = pd.DataFrame(step.read_json("outcome", required=True))
    if len(table) != len(examples.texts) or not table.get("example_id", table.index).is_unique:
        raise InputError(
            f"`outcome` has {len(table)} rows for {len(examples.texts)} examples. Save one metric, "
            "with no sweep, over the same dataset as `acts`."
        )
    user_settings = step.inputs.get("data") or {}
    column_settings = {
        key: step.inputs[name] for name, key in COLUMN_KEYS.items() if name in step.inputs
    }
    for key in ("path", "embeddings", *column_settings):
        if key in user_settings:
            raise InputError(f"Another input of this step gives `data.{key}`. Remove it.")
    section = {"text": EXAMPLE_NUMBER_COLUMN, "outcome": "value"} | user_settings | column_settings
    for name in normalize_name_list(section["outcome"]):
        require_choice("column", name, table.columns)
        if "eligible" in table:
            table[name] = table[name].where(table["eligible"].astype(bool))
    return section | {"path": table.assign(**{EXAMPLE_NUMBER_COLUMN: examples.texts})}


def _build_effect_config(step: StepCall, examples: TextEmbeddings) -> StageTwoConfig:
    """Return the step's inputs as a study's sections, after refusing those that cannot act."""
    sections = {name: step.inputs.get(name) for name in SECTION_INPUTS}
    sections["data"] = _build_data_section(step, examples)
    config = validate_config(StageTwoConfig, sections, Path())
    config.check_applicable_settings([CONCEPT_NAME], False, "manifold" in step.inputs)
    config.effect.reject_keys(["export_residual"], "is the `decompose` step's work", "effect.")
    if config.sensitivity:
        reason = "needs another harvest, and another step"
        config.sensitivity.reject_keys(["layers", "models"], reason, "sensitivity.")
        reason = f"is given here as the inputs {' and '.join(CONTROL_INPUTS)}"
        config.sensitivity.reject_keys(["negative_controls"], reason, "sensitivity.")
    return config


def _read_corpus(step: StepCall) -> tuple[Corpus, StageTwoConfig]:
    """Return the pairs, any negative control and the observations, with Stage 2's settings."""
    pairs, harvests = read_step_pairs(step)
    examples = step.read_vectors("acts")
    config = _build_effect_config(step, examples)
    assert config.data
    has_texts = config.data.text != EXAMPLE_NUMBER_COLUMN
    observations = replace(read_validated_observations(config, [CONCEPT_NAME]), by_text=has_texts)
    texts = text_cells.read_texts(observations.table, config.data.text).tolist()
    harvests.append(TextEmbeddings(examples.name, texts, examples.values, has_texts))
    concepts = {CONCEPT_NAME: pairs}
    if step.inputs.keys() & {*CONTROL_INPUTS, "control_texts"}:
        control_harvests = read_pair_harvests(step, step.read_json("control_texts"), "control_")
        harvests += control_harvests
        concepts["control"] = build_pairs(control_harvests)
    return Corpus(step.build_source(harvests), concepts, observations), config


def _fit_pair_manifold(
    step: StepCall, corpus: Corpus, subspace: Subspace, allow_rejected: bool
) -> Manifold:
    pairs = corpus.pairs[CONCEPT_NAME]
    if pairs.labels is None:
        raise InputError("`manifold` needs `labels`: the concept's value in both sides' texts.")
    curve = validate_config(CurveConfig, step.inputs["manifold"], Path())
    activations, _ = corpus.source.read(pairs.negative + pairs.positive)
    return fit_manifold(
        activations,
        np.concatenate(pairs.labels),
        curve.periodic,
        subspace=subspace.admitted(allow_rejected),
        smoothing=curve.smoothing,
    )


def _run_stages(step: StepCall) -> Iterator[Results]:
    """Yield the results after Stage 1, and again after Stage 2."""
    corpus, config = _read_corpus(step)
    results = fit_step_subspace(step, corpus, **config.model_dump(mode="json"))
    yield results
    manifolds = {}
    if "manifold" in step.inputs:
        subspace = results.subspaces[CONCEPT_NAME]
        allow_rejected = config.effect.allow_rejected
        manifolds[CONCEPT_NAME] = _fit_pair_manifold(step, corpus, subspace, allow_rejected)
    refits = SubspaceRefitter(corpus, read_subspace_config(step))
    yield from iterate_stage_two_results(results, refits, config, step.seed, manifolds)


@convert_to_host_errors()
def main(inputs: Mapping[str, Any], outputs: Mapping[str, Path]) -> None:
    step = StepCall(inputs, outputs, INPUTS, ("effects", *STAGE_ONE_OUTPUTS))
    write_final_results(_run_stages(step), step.write_results)
