"""Generated text, and how new token ids are detokenized."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from causalab_concepts.models.tokenized_input import count_common_prefix

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class Continuation:
    """The generated `text`. `finished` is False if the token limit ended it, not the model."""

    text: str
    finished: bool


def decode_continuation(
    tokenizer: PreTrainedTokenizerBase, context_ids: Sequence[int], new_ids: Sequence[int]
) -> str:
    """Return the text that `new_ids` add to `context_ids`.

    Decoded alone they could lose their leading space, which SentencePiece drops from a first token.
    """
    context = tokenizer.decode(list(context_ids), skip_special_tokens=True)
    joined = tokenizer.decode([*context_ids, *new_ids], skip_special_tokens=True)
    return joined[count_common_prefix(context, joined) :]
