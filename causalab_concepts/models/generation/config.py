"""Which entries of a model's `generation_config` apply to our greedy decoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from transformers import GenerationConfig, StopStringCriteria

from causalab_concepts.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# These read the length or the n-grams of the whole row, so padding would change their effect.
PADDING_SENSITIVE_KEYS = ("min_length", "forced_bos_token_id", "no_repeat_ngram_size")
# Token ids, and processors of the scores that depend on nothing but a row's own tokens.
APPLIED_KEYS = (
    *PADDING_SENSITIVE_KEYS,
    "bos_token_id",
    "eos_token_id",
    "forced_eos_token_id",
    "repetition_penalty",
    "bad_words_ids",
    "sequence_bias",
    "suppress_tokens",
    "begin_suppress_tokens",
    "min_new_tokens",
    "exponential_decay_length_penalty",
    "renormalize_logits",
    "remove_invalid_values",
)
# These change the greedy choice, and assume one row for each prompt. Each has a neutral value.
REFUSED_KEYS = {
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "token_healing": False,
    "watermarking_config": None,
    "constraints": None,
    "force_words_ids": None,
}


def build_greedy_config(model_config: GenerationConfig, **overrides: Any) -> GenerationConfig:
    """Return a greedy config with the `APPLIED_KEYS` of `model_config`, and `overrides`.

    The other keys select a decoding strategy, a length, a cache or an output format, and greedy
    decoding of one sequence replaces them.
    """
    for key, neutral_value in REFUSED_KEYS.items():
        value = getattr(model_config, key, None)
        if value not in (None, neutral_value):
            raise InputError(
                f"The model's generation_config sets {key}={value!r}, which cannot be applied "
                "here. Set it to None on a loaded model, or remove it from generation_config.json."
            )
    settings = {key: getattr(model_config, key, None) for key in APPLIED_KEYS}
    return GenerationConfig(**settings | overrides, do_sample=False, num_beams=1, use_cache=True)


@contextmanager
def override_generation_config(model: PreTrainedModel, config: GenerationConfig) -> Iterator[None]:
    """Set the `generation_config` of `model`, which must be a private copy, inside the block.

    Passing `config` to `generate` is not equivalent: it fills unset entries from the model's.
    """
    original_config = model.generation_config
    model.generation_config = config
    try:
        yield
    finally:
        model.generation_config = original_config


def is_padding_sensitive(config: GenerationConfig) -> bool:
    """Return whether left padding would change the effect of `config`."""
    return any(getattr(config, key) for key in PADDING_SENSITIVE_KEYS)


def build_stop_criteria(
    model_config: GenerationConfig, tokenizer: PreTrainedTokenizerBase
) -> StopStringCriteria | None:
    """Return the criteria for the `stop_strings` of `model_config`, or None if it has none."""
    if not model_config.stop_strings:
        return None
    try:
        return StopStringCriteria(tokenizer, model_config.stop_strings)
    except ValueError as error:
        raise InputError(
            f"The model's generation_config sets stop_strings={model_config.stop_strings!r}, "
            f"which its tokenizer cannot match: {error}"
        ) from error
