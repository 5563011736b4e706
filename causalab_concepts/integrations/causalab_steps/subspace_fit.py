"""Stage 1 from the inputs of a script step: its pairs, its settings and the fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from causalab_concepts.core.config_base import validate_config
from causalab_concepts.data.pairs import Pairs
from causalab_concepts.errors import InputError
from causalab_concepts.integrations.causalab_steps.step_io import StepCall
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.run_metadata import RunMetadata
from causalab_concepts.pipeline.settings import SubspaceConfig
from causalab_concepts.pipeline.stage_one import run_stage_one
from causalab_concepts.sources.precomputed import TextEmbeddings

CONCEPT_NAME = "concept"
# Each input that is a setting, with its key in `SubspaceConfig`.
SETTING_KEYS = {"k": "k_features", "method": "method", "options": "options", "splits": "splits"}
DATASET_INPUTS = ("dataset", "split", "values")
FIT_INPUTS = (
    "negative",
    "positive",
    "texts",
    "groups",
    "cluster",
    "labels",
    "seed",
    "autoencoder",
    *DATASET_INPUTS,
    *SETTING_KEYS,
)


def read_pair_harvests(step: StepCall, texts: Any, prefix: str = "") -> list[TextEmbeddings]:
    """Return the negative and the positive harvest. `texts` is both sides' texts, or None."""
    negative_texts, positive_texts = texts or (None, None)
    return [
        step.read_vectors(f"{prefix}negative", negative_texts),
        step.read_vectors(f"{prefix}positive", positive_texts),
    ]


def build_pairs(harvests: Sequence[TextEmbeddings], **pair_fields: Any) -> Pairs:
    negative, positive = harvests
    if len(negative.texts) != len(positive.texts):
        raise InputError(
            f"{negative.name} has {len(negative.texts)} examples and {positive.name} has "
            f"{len(positive.texts)}. Row j of each must be one pair."
        )
    return Pairs.from_texts(list(negative.texts), list(positive.texts), **pair_fields)


def _read_host_dataset(step: StepCall) -> tuple[list[list[str]], list[list[int]]]:
    """Return both sides' texts, and their answers as labels, since these pairs run both ways."""
    table = step.read_json("dataset", required=True)
    for name in ("texts", "labels"):
        if name in step.inputs:
            raise InputError(f"`dataset` gives the `{name}`. Remove that input.")
    split = step.inputs.get("split")
    values = step.get_required_input("values")
    rows = [row for row in table if split in (None, row.get("split"))]
    if not rows:
        raise InputError(f"`dataset` has no rows in the split {split!r}.")
    try:
        base_texts = [row["input"] for row in rows]
        counterfactual_texts = [row["counterfactual_inputs"][0] for row in rows]
        base_labels = [values.index(row["base_answer"]) for row in rows]
        counterfactual_labels = [values.index(row["cf_answer"]) for row in rows]
    except (KeyError, ValueError) as error:
        raise InputError(
            "Each row of `dataset` needs `input` and `counterfactual_inputs`, with a "
            f"`base_answer` and a `cf_answer` from `values`: {error}."
        ) from error
    return [base_texts, counterfactual_texts], [base_labels, counterfactual_labels]


def read_step_pairs(step: StepCall) -> tuple[Pairs, list[TextEmbeddings]]:
    """Return the concept's pairs, and the harvests of their two sides."""
    if step.inputs.keys() & set(DATASET_INPUTS):
        texts, labels = _read_host_dataset(step)
    else:
        texts = step.read_json("texts")
        labels = step.read_json("labels")
    harvests = read_pair_harvests(step, texts)
    group = step.read_json("groups")
    cluster = step.read_json("cluster")
    return build_pairs(harvests, group=group, cluster=cluster, labels=labels), harvests


def read_subspace_config(step: StepCall) -> SubspaceConfig:
    inputs = step.inputs
    settings = {key: inputs[name] for name, key in SETTING_KEYS.items() if name in inputs}
    if inputs.get("autoencoder"):  # the runner takes any `path` for a reference
        directory = Path(inputs["autoencoder"]).parent
        settings["options"] = {**settings.get("options", {}), "path": str(directory)}
    if "weight" in inputs:
        if "method" in settings:
            raise InputError("`method` cannot act on a `weight`, which is tested as it is.")
        settings.setdefault("k_features", step.read_matrix("weight").shape[1])
    return validate_config(SubspaceConfig, settings | {"layers": "last"}, Path())


def fit_step_subspace(step: StepCall, corpus: Corpus | None = None, **other_config: Any) -> Results:
    """Fit a subspace to the pairs or, given a `weight`, diagnose that basis on them.

    `other_config` is recorded in the results beside the settings of Stage 1.
    """
    if corpus is None:
        pairs, harvests = read_step_pairs(step)
        corpus = Corpus(step.build_source(harvests), {CONCEPT_NAME: pairs})
    basis = step.read_matrix("weight") if "weight" in step.inputs else None
    config = read_subspace_config(step)
    encoded_pairs = corpus.encode_pairs([CONCEPT_NAME], config)
    subspace_results = run_stage_one(encoded_pairs, config, step.seed, basis=basis)
    subspace_record = config.model_dump(mode="json", include=set(SETTING_KEYS.values()))
    notes = [
        f"Not checked: the model and site of `{name}`, which came as a tensor with no header."
        for name in sorted(step.unchecked_inputs)
    ]
    run = RunMetadata.from_config(
        {"subspace": subspace_record, "seed": step.seed, **other_config}, notes
    )
    return Results(run, subspace_results)
