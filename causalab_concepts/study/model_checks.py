"""Checks a study against its models' configuration files, before any weights load."""

from math import inf
from typing import TYPE_CHECKING

from causalab_concepts.core.sites import Layer
from causalab_concepts.errors import InputError
from causalab_concepts.models import loading
from causalab_concepts.models.architecture import (
    count_blocks,
    get_backbone_config,
    get_checkpoint_head_type,
    get_modality,
    validate_head_index,
    validate_layers,
)
from causalab_concepts.models.chat import render_chat_frame
from causalab_concepts.models.encoding.media import require_files
from causalab_concepts.models.scoring import resolve_label_index
from causalab_concepts.pipeline.settings import SubspaceConfig
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import Inputs
from causalab_concepts.study.media_directories import get_media_directories

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


def check_auxiliary_models(config: StudyConfig) -> None:
    """Raise `InputError` if a sensitivity model, a scorer or a scorer's label does not exist."""
    if config.sensitivity:
        for model in config.sensitivity.models:
            loading.load_config(model.name, **model.hub_options)
    scorers = list(config.nuisance_models.values())
    if config.steering:
        scorers += config.steering.classifiers.values()
    for scorer in scorers:
        architecture = loading.load_config(scorer.name, **scorer.hub_options)
        resolve_label_index(architecture, scorer.label)


def check_main_model(config: StudyConfig, inputs: Inputs) -> PreTrainedConfig:
    """Return the main model's configuration. Raise `InputError` if the study cannot run on it."""
    model = config.model
    architecture = loading.load_config(model.name, **model.hub_options)
    _check_subspace_site(config.subspace, architecture)
    _check_alternative_layers(config, count_blocks(architecture))
    if config.interchange and config.interchange.label:
        resolve_label_index(architecture, config.interchange.label)
    if config.needs_language_model_head and get_checkpoint_head_type(architecture) != "CausalLM":
        raise InputError(
            f"Answers and steering need a causal language model, and {model.name} is not one. "
            "Set `model.name`, for example to HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    _check_prompt_format(config, architecture)
    if get_modality(architecture) != "text":
        _check_media_files(config, inputs)
    return architecture


def _check_subspace_site(subspace: SubspaceConfig, architecture: PreTrainedConfig) -> None:
    depth = count_blocks(architecture)
    layers: list[Layer] = ["last"] if subspace.layers == "auto" else subspace.layers
    validate_layers(layers, depth)
    if subspace.best_layers > depth:
        raise InputError(
            f"`subspace.best_layers` must be at most the model's {depth} blocks, "
            f"got {subspace.best_layers}. Lower it."
        )
    validate_head_index(subspace.head, architecture)
    hidden_size = getattr(get_backbone_config(architecture), "hidden_size", inf)
    max_rank = hidden_size * subspace.layer_count
    if subspace.k_features != "auto" and subspace.k_features > max_rank:
        raise InputError(
            f"`subspace.k_features` must be at most {max_rank}, the rank of the activations, "
            f"got {subspace.k_features}. Lower it."
        )


def _check_alternative_layers(config: StudyConfig, depth: int) -> None:
    """Raise for a layer of the sweep or of the sensitivity analysis that the model lacks."""
    sweep = config.interchange.sweep if config.interchange else None
    if sweep and sweep.layers:
        validate_layers(sweep.layers, depth)
    if config.sensitivity:
        for layers in config.sensitivity.layers:
            validate_layers(layers, depth)


def _check_prompt_format(config: StudyConfig, architecture: PreTrainedConfig) -> None:
    """Raise if the chat template cannot be rendered, or the named prompt does not exist."""
    model = config.model
    if model.chat_template or config.has_rewrite_steering:
        tokenizer = loading.load_tokenizer(model.name, **model.hub_options)
        render_chat_frame(tokenizer, model.chat_template_kwargs)
    if model.prompt_name is not None:
        sentence_config = loading.load_sentence_config(model.name, architecture, model.revision)
        sentence_config.resolve_prompt(model.prompt, model.prompt_name)


def _check_media_files(config: StudyConfig, inputs: Inputs) -> None:
    for concept, directory in get_media_directories(config).items():
        if concept is None:
            file_names = inputs.observations.texts if inputs.observations else []
        else:
            pairs = inputs.pairs[concept]
            file_names = pairs.negative + pairs.positive
        require_files(directory / file_name for file_name in file_names)
