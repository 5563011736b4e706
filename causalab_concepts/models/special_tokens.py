"""The tokens that a tokenizer adds around a text, which a text must not receive twice."""

from collections.abc import Sequence
from dataclasses import dataclass

from causalab_concepts.models.model_wrapper import ModelWrapper


@dataclass(frozen=True)
class SpecialTokens:
    """The ids that the tokenizer adds before a text (`prefix`) and after it (`suffix`).

    With `prefix_implies_complete`, a text that starts with `prefix` is a rendered prompt for a
    decoder, and receives no `suffix` either.
    """

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    prefix_implies_complete: bool = False

    @classmethod
    def from_network(cls, network: ModelWrapper) -> SpecialTokens:
        """Return none for a sentence model, whose input must be the one that its library builds."""
        encoded = network.tokenizer("a", return_special_tokens_mask=True)
        ids = encoded["input_ids"]
        mask = encoded["special_tokens_mask"]
        if network.sentence_config.pooling or all(mask):
            return cls()
        prefix = tuple(ids[: mask.index(0)])
        suffix = tuple(ids[len(ids) - mask[::-1].index(0) :])
        return cls(prefix, suffix, bool(prefix and suffix) and network.is_causal)

    def find_duplicates(self, ids: Sequence[int]) -> list[int]:
        """Return the ascending indices to delete from `ids`, encoded with special tokens."""
        start = len(self.prefix)
        stop = len(ids) - len(self.suffix)
        duplicates: list[int] = []
        if self.prefix and tuple(ids[start:stop][: len(self.prefix)]) == self.prefix:
            duplicates.extend(range(start, start + len(self.prefix)))
            start += len(self.prefix)
        if self.suffix and tuple(ids[start:stop][-len(self.suffix) :]) == self.suffix:
            duplicates.extend(range(stop - len(self.suffix), stop))
        elif duplicates and self.prefix_implies_complete:
            duplicates.extend(range(stop, len(ids)))
        return duplicates
