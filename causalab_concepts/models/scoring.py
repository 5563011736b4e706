"""Scores of whole texts from a second model: a classifier's log-odds, or log perplexity."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from causalab_concepts.errors import InputError, format_suggestion
from causalab_concepts.models.architecture import get_checkpoint_head_type
from causalab_concepts.models.batching import (
    iterate_batch_indices,
    pad_token_ids,
    run_with_memory_fallback,
)
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import TextTokenizer, validate_texts

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# The problem types whose outputs do not compete in a softmax.
INDEPENDENT_OUTPUT_PROBLEM_TYPES = ("multi_label_classification", "regression")


def resolve_label_index(
    config: PreTrainedConfig, label: str | None, head_type: str = ""
) -> int | None:
    """Return the index of the classifier output that `label` names, or None for a language model.

    `head_type` defaults to that of the saved model. With no `label`, a classifier of one or two
    outputs gives its last.
    """
    head_type = head_type or get_checkpoint_head_type(config)
    if head_type == "CausalLM" and label is None:
        return None
    if head_type != "SequenceClassification":
        raise InputError(
            f"{config.name_or_path} cannot score texts with `label` set to {label!r}. Choose a "
            "text classifier, or a causal language model with no `label`."
        )
    indices_by_label = {name.casefold(): index for index, name in config.id2label.items()}
    if label is None and len(indices_by_label) <= 2:
        return len(indices_by_label) - 1
    if label is None or label.casefold() not in indices_by_label:
        raise InputError(
            f"`label` must be one of the labels of {config.name_or_path}, got {label!r}. "
            f"{format_suggestion(label, indices_by_label)}"
        )
    return int(indices_by_label[label.casefold()])


def compute_log_odds(
    logits: torch.Tensor, label_index: int, config: PreTrainedConfig
) -> torch.Tensor:
    """Return the (n,) log-odds of one label against the rest, from (n, labels) `logits`.

    For a single output, or a multi-label or regression model, that is the label's logit.
    """
    label_logits = logits[:, label_index]
    other_indices = [index for index in range(logits.shape[1]) if index != label_index]
    if not other_indices or config.problem_type in INDEPENDENT_OUTPUT_PROBLEM_TYPES:
        return label_logits.clone()
    return label_logits - logits[:, other_indices].logsumexp(1)


class Scorer:
    """A classifier's log-odds of `label`, or a language model's mean loss per token.

    Args:
        model: A text classifier or a causal language model, by name or loaded.
        label: One of a classifier's labels; by default, the second of two.
        **options: `tokenizer`, or how to load a named model, as for `Encoder`.

    Calling it on n texts returns (n,) scores, in nats.

    Examples:
        >>> fluent, jumbled = cc.Scorer(lm)(["The meal was very good.", "Was meal good the very."])
        >>> bool(fluent < jumbled)
        True
    """

    def __init__(self, model: Any, label: str | None = None, **options: Any) -> None:
        self.network = ModelWrapper.from_model(model, with_head=True, **options)
        self.label_index = resolve_label_index(self.network.config, label, self.network.head_type)

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        network = self.network.refresh()
        inputs = [tokens.ids for tokens in TextTokenizer(network)(validate_texts(texts), "last")]
        if self.label_index is None:
            inputs = [self._prepend_bos_token(ids) for ids in inputs]
        distinct_inputs = sorted(set(inputs))
        scores: dict[tuple[int, ...], float] = {}
        with torch.inference_mode():
            for batch_indices in iterate_batch_indices(
                network, [len(ids) for ids in distinct_inputs]
            ):
                rows = [distinct_inputs[index] for index in batch_indices]
                row_scores: list[float] = []
                for partial_scores in run_with_memory_fallback(self._score_batch, rows):
                    row_scores.extend(partial_scores.tolist())
                scores.update(zip(rows, row_scores, strict=True))
        return np.array([scores[ids] for ids in inputs])

    def _prepend_bos_token(self, ids: tuple[int, ...]) -> tuple[int, ...]:
        """Return `ids` starting with the BOS token, if any, so that the first word is scored."""
        bos_token_id = self.network.tokenizer.bos_token_id
        if bos_token_id is None or ids[0] == bos_token_id:
            return ids
        return (bos_token_id, *ids)[: self.network.max_sequence_length]

    def _score_batch(self, rows: list[tuple[int, ...]]) -> torch.Tensor:
        """Return the (rows,) scores from one forward pass."""
        ids, attention_mask = pad_token_ids(self.network, rows)
        logits = self.network.model(input_ids=ids, attention_mask=attention_mask).logits
        logits = logits.to(ids.device, torch.float32)
        if self.label_index is not None:
            return compute_log_odds(logits, self.label_index, self.network.config)
        next_token_ids = ids.roll(-1, 1)
        token_losses = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), next_token_ids.flatten(), reduction="none"
        ).view(ids.shape)
        mean_losses = [token_losses[index, : len(row) - 1].mean() for index, row in enumerate(rows)]
        return torch.stack(mean_losses)
