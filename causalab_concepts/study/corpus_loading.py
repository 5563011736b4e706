"""Loads a study's models, and joins them with its texts. This module imports torch."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.settings import HubModel
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import Inputs
from causalab_concepts.study.interchange_runner import build_interchange_task
from causalab_concepts.study.media_directories import get_media_directories
from causalab_concepts.study.model_checks import check_auxiliary_models, check_main_model
from causalab_concepts.study.model_loading import (
    build_encoder,
    load_alternative_encoder,
    load_network,
    load_scorer,
)
from causalab_concepts.study.precision import describe_precision_error, select_precision
from causalab_concepts.study.sections.interchange import InterchangeConfig


def _wrap_loaded_model(config: StudyConfig, model: Any, tokenizer: Any) -> ModelWrapper:
    """Return the caller's `model` as a `Network`. Raise for a setting that applies at loading."""
    network = ModelWrapper(model, tokenizer)
    loading_keys = ["revision", "trust_remote_code", "device", "remote"]
    if config.model.precision != network.dtype:
        loading_keys.append("precision")
    config.model.reject_keys(loading_keys, "cannot act on a model that is loaded already", "model.")
    return network


def _load_main_network(
    config: StudyConfig, inputs: Inputs, model: Any, tokenizer: Any
) -> ModelWrapper:
    if model is not None:
        return _wrap_loaded_model(config, model, tokenizer)
    check_main_model(config, inputs)
    needs_head = config.needs_language_model_head or config.interchange is not None
    return load_network(config.model, needs_head)


def _attach_encoder(
    config: StudyConfig,
    corpus: Corpus,
    encoder: Encoder,
    interchange: InterchangeConfig | None = None,
) -> Corpus:
    """Return `corpus` with `encoder` as its source, and with interchange tasks on that model."""

    def build_concept_task(concept: str) -> InterchangeTask:
        is_interchanged = interchange is not None and interchange.concept == concept
        concept_interchange = interchange if is_interchanged else None
        return build_interchange_task(encoder, corpus.pairs[concept], concept_interchange)

    media_directories = {} if encoder.reads_text else get_media_directories(config)
    return replace(
        corpus, source=encoder, task=build_concept_task, media_directories=media_directories
    )


def load_corpus(
    config: StudyConfig,
    inputs: Inputs,
    model: Any,
    tokenizer: Any,
    cache_directory: Path | None,
    progress: bool,
) -> tuple[Corpus, list[str]]:
    """Return the study's corpus, and notes for the report on the model's precision.

    `model` and `tokenizer` are the caller's loaded ones, or None to load those of `config`.
    """
    check_auxiliary_models(config)
    build_study_encoder = partial(
        build_encoder,
        model=config.model,
        subspace=config.subspace,
        cache_directory=cache_directory,
        progress=progress,
    )
    source = inputs.embeddings or build_study_encoder(
        _load_main_network(config, inputs, model, tokenizer)
    )
    scorers = {}
    for name, scorer_config in config.nuisance_models.items():
        scorers[name] = load_scorer(scorer_config, config.model.device)
    base_corpus = Corpus(source, inputs.pairs, inputs.observations, scorers)

    def load_bfloat16_corpus() -> Corpus:
        network = load_network(config.model.model_copy(update={"precision": "bfloat16"}))
        return _attach_encoder(config, base_corpus, build_study_encoder(network))

    def load_alternative_corpus(alternative_model: HubModel) -> Corpus:
        encoder = load_alternative_encoder(
            alternative_model, config.model, config.subspace, cache_directory, progress
        )
        return _attach_encoder(config, base_corpus, encoder)

    corpus = base_corpus
    if isinstance(source, Encoder):
        corpus = _attach_encoder(config, base_corpus, source, config.interchange)
    error_notes = describe_precision_error(config, corpus)
    corpus, trial_notes = select_precision(config, corpus, load_bfloat16_corpus)
    return replace(corpus, with_model=load_alternative_corpus), error_notes + trial_notes
