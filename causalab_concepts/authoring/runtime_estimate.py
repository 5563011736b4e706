"""An estimate of a study's encoding time, from token counts and a matrix-product benchmark."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import Inputs
from causalab_concepts.study.sections.model import ModelConfig

if TYPE_CHECKING:
    from transformers import PretrainedConfig

MAX_TOKENIZED_TEXTS = 500
TOKENS_PER_AUDIO_CLIP = 1500
TOKENS_PER_IMAGE = 256
ENCODING_EFFICIENCY = 0.7  # the fraction of the matrix-product rate that encoding reaches
STARTUP_SECONDS = 6


def estimate_runtime_range(
    config: StudyConfig, inputs: Inputs, model_config: PretrainedConfig
) -> tuple[float, float]:
    """Return the minimum and the maximum encoding time, in seconds, with nothing cached.

    They differ with `layers: auto`, where the observations may need one block or all of them.
    """
    from causalab_concepts.models import architecture, kernels, loading

    modality = architecture.get_modality(model_config)
    depth = architecture.count_blocks(model_config)
    layers = config.subspace.layers
    if layers == "auto":
        min_block_count = 1
        max_block_count = depth
    else:
        max_block_count = max(depth if layer == "last" else layer + 1 for layer in layers)
        min_block_count = max_block_count

    preprocessor = loading.load_preprocessor(
        config.model.name, modality, **config.model.hub_options
    )
    pair_texts = []
    for pairs in inputs.pairs.values():
        pair_texts += pairs.negative + pairs.positive
    observed_texts = inputs.observations.texts if inputs.observations else []
    pair_tokens = _estimate_token_count(pair_texts, preprocessor, modality, config.model)
    observed_tokens = _estimate_token_count(observed_texts, preprocessor, modality, config.model)

    device = (
        config.model.device
        if config.model.device in ("cpu", "mps")
        else loading.select_default_device()
    )
    operations_per_second = kernels.measure_flops_per_second(str(device))
    seconds_per_token_block = (
        architecture.estimate_block_flops(model_config) / operations_per_second
    )

    def estimate_seconds(observed_block_count: int) -> float:
        token_blocks = pair_tokens * max_block_count + observed_tokens * observed_block_count
        return STARTUP_SECONDS + seconds_per_token_block * token_blocks / ENCODING_EFFICIENCY

    return estimate_seconds(min_block_count), estimate_seconds(max_block_count)


def _estimate_token_count(
    texts: Iterable[str], preprocessor: Any, modality: str, model_config: ModelConfig
) -> float:
    """Return the number of tokens in the distinct `texts`, extrapolated from a sample."""
    distinct_texts = set(texts)
    if not distinct_texts:
        return 0
    if modality == "audio":
        return len(distinct_texts) * TOKENS_PER_AUDIO_CLIP
    if modality != "text":
        return len(distinct_texts) * TOKENS_PER_IMAGE
    stride = len(distinct_texts) // MAX_TOKENIZED_TEXTS + 1
    sample = sorted(distinct_texts)[::stride]
    encoding = preprocessor(
        sample,
        truncation=model_config.long_texts == "cut",
        verbose=False,
        max_length=model_config.max_length,
    )
    sample_token_count = sum(map(len, encoding["input_ids"]))
    return sample_token_count * len(distinct_texts) / len(sample)
