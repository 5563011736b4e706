"""`precision: auto`: bfloat16 for a large study, if a trial shows that it keeps the results."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from causalab_concepts.core.sites import Layer
from causalab_concepts.data.labels import Labels
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.errors import InputError, Refused
from causalab_concepts.models.architecture import estimate_block_flops
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.kernels import has_native_bfloat16
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.estimation import estimate_outcome_effect
from causalab_concepts.pipeline.stage_one import run_stage_one
from causalab_concepts.study.config import StudyConfig

TRIAL_ROW_COUNT = 1000  # about the fewest rows from which the default learner gives an effect
MIN_TEXT_RATIO = 4  # of the observed texts to the trial's, which are encoded in both precisions
MIN_OPERATIONS = {"cpu": 1e13, "cuda": 2e15}  # about a minute on two cores, and on a large GPU
CHARACTERS_PER_TOKEN = 4
MAX_SHIFT_IN_SE = 0.1
MIN_STANDARD_ERROR = 1e-300  # replaces a standard error of zero as a divisor
ERROR_CHECK_PAIR_COUNT = 16


@dataclass(frozen=True)
class _TrialResults:
    """The results of a study on a subsample, in one precision.

    Attributes:
        subspace_choices: The verdict, the rank and the method of each concept.
        layers: The layers that Stage 1 chose.
        estimates: The headline estimate, by outcome and concept.
    """

    subspace_choices: list[tuple[str, int, str]]
    layers: list[Layer]
    estimates: dict[tuple[str, str], Estimate]

    def has_same_choices(self, other: _TrialResults) -> bool:
        """Return whether both trials made the same discrete choices, and have the same effects."""
        return (
            self.subspace_choices == other.subspace_choices
            and self.layers == other.layers
            and list(self.estimates) == list(other.estimates)
        )


def _run_trial(config: StudyConfig, corpus: Corpus) -> _TrialResults:
    encoded_pairs = corpus.encode_pairs(config.concepts, config.subspace)
    subspaces = run_stage_one(encoded_pairs, config.subspace, config.seed).subspaces
    del encoded_pairs  # they may span every layer
    source = next(iter(subspaces.values())).source
    assert source
    assert corpus.observations
    activations, _ = corpus.encode_observations(source.layers)
    effect_settings = config.with_concept_scales().effect
    estimates = {}
    for outcome in corpus.observations.outcomes:
        observations, row_indices = corpus.observations.select_outcome(outcome)
        effect = estimate_outcome_effect(
            subspaces, activations[row_indices], observations, effect_settings, config.seed
        )
        for concept, concept_effect in effect.concepts.items():
            estimates[outcome, concept] = concept_effect.headline
    subspace_choices: list[tuple[str, int, str]] = []
    for subspace in subspaces.values():
        subspace_choices.append((subspace.verdict, subspace.k, subspace.method))
    return _TrialResults(subspace_choices, list(source.layers), estimates)


def _is_trial_worthwhile(config: StudyConfig, corpus: Corpus) -> bool:
    """Return whether bfloat16 is applicable, and would save more time than its trial costs."""
    encoder = corpus.source
    if config.model.precision != "auto":
        return False
    if not isinstance(encoder, Encoder) or not corpus.observations:
        return False
    if config.needs_interventions or config.manifold or config.panel:
        return False  # the trial would not cover these results
    if config.model.remote or config.model.ray:
        return False  # the trial would not run on their hardware
    network = encoder.network
    if not (
        network.is_loaded_by_name and encoder.reads_text and has_native_bfloat16(network.device)
    ):
        return False
    distinct_texts = set(corpus.observations.texts)
    pair_count = sum(len(corpus.pairs[concept]) for concept in config.concepts)
    trial_text_count = TRIAL_ROW_COUNT + 2 * pair_count
    operations_per_token = estimate_block_flops(network.config) * network.depth
    character_count = sum(map(len, distinct_texts))
    operation_count = operations_per_token * character_count / CHARACTERS_PER_TOKEN
    if operation_count < MIN_OPERATIONS[network.device.type]:
        return False
    return len(distinct_texts) >= MIN_TEXT_RATIO * trial_text_count


def _compute_max_shift_in_se(
    float32_trial: _TrialResults, bfloat16_trial: _TrialResults, sampled_fraction: float
) -> float:
    """Return the largest change of an estimate, in the standard errors of the full sample.

    The full sample's smaller standard error is used, as more rows may not reduce the change.
    """
    shifts = []
    for key, reference in float32_trial.estimates.items():
        observations_se = reference.se_observations * np.sqrt(sampled_fraction)
        full_sample_se = np.hypot(observations_se, reference.se_pairs)
        shift = abs(bfloat16_trial.estimates[key].estimate - reference.estimate)
        shifts.append(shift / (full_sample_se or MIN_STANDARD_ERROR))
    return max(shifts)


def select_precision(
    config: StudyConfig, corpus: Corpus, load_bfloat16_corpus: Callable[[], Corpus]
) -> tuple[Corpus, list[str]]:
    """Return `corpus` or its bfloat16 version, and a note for the report if a trial was run."""
    if not _is_trial_worthwhile(config, corpus):
        return corpus, []
    assert corpus.observations
    row_count = len(corpus.observations.texts)
    permutation = np.random.default_rng(config.seed).permutation(row_count)
    row_indices = np.sort(permutation[:TRIAL_ROW_COUNT])
    sample = replace(corpus.observations.take_rows(row_indices), labels=Labels())
    trial = f"a trial of bfloat16 on the pairs and {len(row_indices):,} rows"
    try:
        float32_trial = _run_trial(config, replace(corpus, observations=sample))
        bfloat16_corpus = load_bfloat16_corpus()
        bfloat16_trial = _run_trial(config, replace(bfloat16_corpus, observations=sample))
    except Refused, InputError:
        return corpus, [f"The model ran in float32, since {trial} gave no effect to compare."]
    if not float32_trial.has_same_choices(bfloat16_trial):
        return corpus, [f"The model ran in float32, since {trial} changed what Stage 1 found."]
    shift = _compute_max_shift_in_se(float32_trial, bfloat16_trial, len(row_indices) / row_count)
    reason = f"{trial} kept every verdict, and moved an effect by {shift:.2f} of its SE at most"
    if shift < MAX_SHIFT_IN_SE:
        return bfloat16_corpus, [f"The model ran in bfloat16, since {reason}."]
    note = f"The model ran in float32, since {reason}, where the limit is {MAX_SHIFT_IN_SE}."
    return corpus, [note]


def describe_precision_error(config: StudyConfig, corpus: Corpus) -> list[str]:
    """Return a note on how much a requested lower precision changes the first pairs' differences.

    The list is empty for float32, and with `model.check_precision: false`.
    """
    encoder = corpus.source
    if not (isinstance(encoder, Encoder) and encoder.reduced and config.model.check_precision):
        return []
    concept, pairs = next(iter(corpus.pairs.items()))
    first_pairs = slice(ERROR_CHECK_PAIR_COUNT)
    texts = pairs.negative[first_pairs] + pairs.positive[first_pairs]
    spans = None
    if encoder.pooling == "span":
        negative_spans, positive_spans = pairs.find_spans()
        spans = [*negative_spans[first_pairs], *positive_spans[first_pairs]]
    return [encoder.precision_note(corpus.resolve_media_paths(concept, texts), spans)]
