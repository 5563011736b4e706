"""Converts texts to token ids, with the range of tokens that pooling reads."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from causalab_concepts.core.lexicon import Lexicon, sample_words, select_language_indicators
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.pooling import Pooling
from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError
from causalab_concepts.models.chat import REASONING_SWITCHES, render_chat_frame
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.special_tokens import SpecialTokens
from causalab_concepts.models.tokenized_input import TokenizedInput

MAX_TEXT_CHARACTERS = 1_000_000
MAX_WORD_CHARACTERS = 100
MIN_TOKEN_LIMIT = 4
TEXTS_PER_CALL = 2048
DIGEST_VOCABULARY_SAMPLE_SIZE = 500
ENGLISH_SAMPLE = (
    "neighbours rarely complained although several windows remained broken throughout winter"
)
# A model that reaches either size is assumed to read more languages than English.
MIN_MULTILINGUAL_VOCABULARY_SIZE = 70_000
MIN_MULTILINGUAL_HIDDEN_SIZE = 2048


def validate_texts(texts: Iterable[Any]) -> list[str]:
    """Return `texts` as a list. Raises if one is empty, too long or not a string."""
    if isinstance(texts, str):
        raise InputError(f"Give a list of texts, not one string (got {texts[:40]!r}).")
    text_list = list(texts)
    for index, text in enumerate(text_list):
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"Text {index} is {text!r}. Remove empty and missing texts.")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"The text that begins {text[:40]!r} has {len(text):,} characters, and the limit "
                f"is {MAX_TEXT_CHARACTERS:,}. Shorten or split it."
            )
    return text_list


def get_text_settings(source: ModelIdentity) -> dict[str, Any]:
    """Return the `Encoder` keywords that present texts as they were presented for `source`."""
    chat_template_kwargs = source.chat_template_kwargs
    if source.chat_template and source.chat_digest is None:
        # It was saved by a release that left reasoning at the template's default.
        chat_template_kwargs = dict.fromkeys(REASONING_SWITCHES)
    return {
        "chat_template": source.chat_template,
        "chat_template_kwargs": chat_template_kwargs,
        "prompt": source.prompt,
    }


def _find_token_range(offsets: Sequence[Span], start: int, stop: int) -> tuple[int, int]:
    """Return the range of tokens that overlap the characters `start:stop`, or (0, 0)."""
    overlapping = [
        index
        for index, (token_start, token_stop) in enumerate(offsets)
        if token_start < stop and token_stop > start
    ]
    if not overlapping:
        return 0, 0
    return overlapping[0], overlapping[-1] + 1


class TextTokenizer:
    """Applies one model's tokenizer, with its chat template or a prompt, and its length limit.

    Attributes:
        token_limit: The maximum number of tokens in one input.
        chosen_prompt: The prompt that the caller selected, or None for the model's default.
        prompt: The prompt in effect.
        prefix, suffix: The text that is added before and after each text.
        strips_texts: Whether the chat template removes whitespace from both ends of a text.
        truncates_left: Whether a long input loses its first tokens, and not its last.
    """

    def __init__(
        self,
        network: ModelWrapper,
        chat_template: bool = False,
        max_length: int | None = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> None:
        if network.modality != "text":
            raise InputError(f"{network.name} reads {network.modality} files, and this needs text.")
        model_limit = network.max_sequence_length
        if max_length is not None and not MIN_TOKEN_LIMIT <= max_length <= model_limit:
            raise InputError(
                f"max_length must be from {MIN_TOKEN_LIMIT} to {model_limit} for this model, got "
                f"{max_length}."
            )
        if chat_template_kwargs and not chat_template:
            raise InputError(
                "`chat_template_kwargs` needs `chat_template`. Remove it, or set both."
            )
        sentence_config = network.sentence_config
        self.network = network
        self.token_limit = max_length or min(sentence_config.max_length or model_limit, model_limit)
        self.uses_chat_template = chat_template
        self.chosen_prompt = sentence_config.resolve_prompt(prompt, prompt_name)
        if chat_template and self.chosen_prompt is not None:
            raise InputError(
                "`prompt` and `prompt_name` cannot go with `chat_template`, and the prompt is "
                f"{self.chosen_prompt!r}. Remove one of them."
            )
        self.prompt = sentence_config.prompt if self.chosen_prompt is None else self.chosen_prompt
        self.frame = None
        self.prefix = self.prompt
        self.suffix = ""
        if chat_template:
            self.frame = render_chat_frame(network.tokenizer, chat_template_kwargs)
            self.prefix = self.frame.prefix
            self.suffix = self.frame.suffix
        self.strips_texts = bool(self.frame and self.frame.strips_content)
        # sentence-transformers truncates on the side that the tokenizer declares.
        is_sentence_input = bool(sentence_config.pooling) and not chat_template
        self.truncates_left = is_sentence_input and network.tokenizer.truncation_side == "left"

    @property
    def text_settings(self) -> dict[str, Any]:
        """The keywords with which an `Encoder` or a task presents texts in the same way."""
        return {
            "chat_template": self.uses_chat_template,
            "chat_template_kwargs": self.frame.variables if self.frame else None,
            "prompt": self.chosen_prompt,
        }

    @cached_property
    def digest(self) -> str:
        """A digest of the token ids of a fixed text, and of a sample of the vocabulary."""
        tokenizer = self.network.tokenizer
        text = f"{self.prompt}{ENGLISH_SAMPLE.title()}, Straße 42!\n{ENGLISH_SAMPLE}"
        ids = tokenizer(text, verbose=False)["input_ids"]
        stride = tokenizer.vocab_size // DIGEST_VOCABULARY_SAMPLE_SIZE + 1
        vocabulary = tokenizer.convert_ids_to_tokens(list(range(0, tokenizer.vocab_size, stride)))
        return hashlib.sha256(repr((ids, vocabulary)).encode()).hexdigest()[:16]

    def get_identity_fields(self, pooling: Pooling | None) -> dict[str, Any]:
        """Return the fields of an `Identity` that say how texts become tokens."""
        fields = self.text_settings | {"tokenizer": self.digest}
        if self.frame:
            is_default = self.frame.has_default_prefix
            if is_default and not self.frame.has_default_suffix:
                # A decoder's states within the message do not depend on what follows it.
                is_default = pooling != "last" and self.network.is_causal
            fields["chat_date"] = self.frame.date
            fields["chat_digest"] = self.frame.digest
            fields["chat_is_default"] = is_default
        return fields

    @cached_property
    def _special_tokens(self) -> SpecialTokens:
        if self.uses_chat_template:
            return SpecialTokens()
        return SpecialTokens.from_network(self.network)

    @cached_property
    def _chat_start_token(self) -> str | None:
        """The special token with which every rendered chat starts, if there is one."""
        if not self.uses_chat_template:
            return None
        for token in self.network.tokenizer.added_tokens_decoder.values():
            if token.special and self.prefix.lstrip().startswith(token.content):
                return token.content
        return None

    def contains_special_tokens(self, texts: Sequence[str]) -> bool:
        """Return whether an input spells out a token that the tokenizer or template also adds."""
        if self._chat_start_token:
            return any(self._chat_start_token in text for text in texts)
        added_ids = [*self._special_tokens.prefix, *self._special_tokens.suffix]
        for token in self.network.tokenizer.convert_ids_to_tokens(added_ids):
            if any(token in self.prefix or token in text for text in texts):
                return True
        return False

    def _prepare_text(self, text: str, span: Span | None) -> tuple[str, Span | None]:
        """Return the text as the chat template writes it, and `span` within that."""
        start_token = self._chat_start_token
        if start_token and text.lstrip().startswith(start_token):
            raise InputError(
                f"The text {text[:40]!r} starts with the special token {start_token!r}, "
                "which the chat template would add again. Give the message alone, or set "
                "`chat_template: false` for texts that are rendered already."
            )
        if not self.strips_texts:
            return text, span
        stripped = text.strip()
        if span is None:
            return stripped, None
        removed_count = len(text) - len(text.lstrip())
        start = max(span[0] - removed_count, 0)
        stop = min(span[1] - removed_count, len(stripped))
        return stripped, (start, stop)

    def _encode_texts(
        self, texts: Sequence[str], with_offsets: bool
    ) -> tuple[list[list[int]], list[list[Span]]]:
        """Return each text's token ids, and their character offsets, which may be left empty."""
        if with_offsets and not self.network.tokenizer.is_fast:
            raise InputError("Spans, chat templates and truncation need a fast tokenizer.")
        encoded = self.network.tokenizer(
            [self.prefix + text + self.suffix for text in texts],
            add_special_tokens=not self.uses_chat_template,  # the template has written them already
            return_offsets_mapping=with_offsets,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
        rows = encoded["input_ids"]
        offsets = encoded["offset_mapping"] if with_offsets else [[] for _ in rows]
        for ids, row_offsets in zip(rows, offsets, strict=True):
            for index in reversed(self._special_tokens.find_duplicates(ids)):
                del ids[index]
                if with_offsets:
                    del row_offsets[index]
        return rows, offsets

    def __call__(
        self, texts: Sequence[str], pooling: Pooling, spans: Sequence[Span] | None = None
    ) -> list[TokenizedInput]:
        """Return each text's input, truncated to `token_limit`. `spans` are character ranges."""
        needs_offsets = self.uses_chat_template or spans is not None
        inputs = []
        for chunk_start in range(0, len(texts), TEXTS_PER_CALL):
            chunk_texts = []
            chunk_spans = []
            for index in range(chunk_start, min(chunk_start + TEXTS_PER_CALL, len(texts))):
                text, span = self._prepare_text(
                    texts[index], None if spans is None else spans[index]
                )
                chunk_texts.append(text)
                chunk_spans.append(span)
            rows, offsets = self._encode_texts(chunk_texts, needs_offsets)
            long_rows = [row for row, ids in enumerate(rows) if len(ids) > self.token_limit]
            if long_rows and not needs_offsets:  # truncation needs their offsets
                _, long_offsets = self._encode_texts([chunk_texts[row] for row in long_rows], True)
                for row, row_offsets in zip(long_rows, long_offsets, strict=True):
                    offsets[row] = row_offsets
            for row, text in enumerate(chunk_texts):
                inputs.append(
                    self._build_input(text, rows[row], offsets[row], pooling, chunk_spans[row])
                )
        return inputs

    def split_into_windows(self, text: str, pooling: Pooling) -> list[TokenizedInput]:
        """Return `text` as equal windows within `token_limit`, each with the prefix and suffix."""
        text, _ = self._prepare_text(text, None)
        (ids,), (offsets,) = self._encode_texts([text], True)
        start, stop = _find_token_range(offsets, len(self.prefix), len(self.prefix) + len(text))
        text_token_count = stop - start
        added_token_count = len(ids) - text_token_count
        max_window_size = max(self.token_limit - added_token_count, 1)
        window_count = ceil(text_token_count / max_window_size)
        boundaries = np.linspace(start, stop, window_count + 1).round().astype(int)
        windows = []
        for window_start, window_stop in pairwise(boundaries):
            window_ids = ids[:start] + ids[window_start:window_stop] + ids[stop:]
            window_offsets = offsets[:start] + offsets[window_start:window_stop] + offsets[stop:]
            windows.append(self._build_input(text, window_ids, window_offsets, pooling, None))
        return windows

    def _truncate_in_place(self, text: str, ids: list[int], offsets: list[Span]) -> tuple[int, int]:
        """Cut `ids` and `offsets` to `token_limit`, and return the token range of `text`."""
        if not offsets:
            return 0, len(ids)
        text_stop = len(self.prefix) + len(text)
        start, stop = _find_token_range(offsets, len(self.prefix), text_stop)
        excess_count = len(ids) - self.token_limit
        if excess_count <= 0:
            return start, stop
        if self.truncates_left:
            first_index, _ = _find_token_range(offsets, 0, text_stop)
            removed = slice(first_index, first_index + excess_count)
        else:  # cut the end of the text itself, and keep the tokens that close the input
            if stop - excess_count <= start:
                raise InputError(
                    f"The chat template alone fills {self.token_limit} tokens. Raise `max_length`."
                )
            removed = slice(stop - excess_count, stop)
            stop -= excess_count
        del ids[removed]
        del offsets[removed]
        return start, stop

    def _build_input(
        self, text: str, ids: list[int], offsets: list[Span], pooling: Pooling, span: Span | None
    ) -> TokenizedInput:
        """Truncate `ids`, and select the tokens that `pooling` reads."""
        is_truncated = len(ids) > self.token_limit
        start, stop = self._truncate_in_place(text, ids, offsets)
        if span is not None:
            shift = len(self.prefix)
            start, stop = _find_token_range(offsets, shift + span[0], shift + span[1])
        elif not self.uses_chat_template:
            start = 0
            stop = len(ids)
        if start == stop:
            message = f"There is no token to read in {text[:40]!r}"
            if span:
                message += f": its span {span} is empty or past the {self.token_limit}-token limit"
            raise InputError(f"{message}. Correct or remove that text.")
        if pooling == "last":
            start = len(ids) - 1
            stop = len(ids)
        elif pooling == "first":
            stop = start + 1
        elif self.network.is_causal and start == 0 and not self.network.sentence_config.pooling:
            # A decoder's state at position 0 is tens of times larger than any other, whatever
            # the token. Leave it out; and where that token is needed, put a line break before it.
            start = 1
            if stop == 1 or span is not None:
                ids = [self._line_break_id, *ids]
                is_truncated = is_truncated or len(ids) > self.token_limit
                ids = ids[: self.token_limit]
                stop = min(stop + 1, self.token_limit)
        return TokenizedInput(tuple(ids), start, stop, is_truncated)

    @cached_property
    def _line_break_id(self) -> int:
        """The token of a line break, or the padding token if the tokenizer drops whitespace."""
        ids = self.network.tokenizer.encode("\n", add_special_tokens=False)
        return ids[-1] if ids else self.network.pad_id

    def _tokenize_words(self, words: Sequence[str]) -> list[list[int]]:
        """Return the token ids that each word has after a space."""
        spaced_words = [f" {word[:MAX_WORD_CHARACTERS]}" for word in words]
        return self.network.tokenizer(spaced_words, add_special_tokens=False)["input_ids"]

    @cached_property
    def _is_english_only(self) -> bool:
        """Whether the model is small, and its small vocabulary holds English words unsplit."""
        if len(self.network.tokenizer) >= MIN_MULTILINGUAL_VOCABULARY_SIZE:
            return False
        if getattr(self.network.backbone_config, "hidden_size", 0) >= MIN_MULTILINGUAL_HIDDEN_SIZE:
            return False
        word_ids = self._tokenize_words(ENGLISH_SAMPLE.split())
        return sum(map(len, word_ids)) <= len(word_ids) + 1

    def build_lexicon(self, texts: Sequence[str]) -> Lexicon:
        """Return the sampled words that are unknown, and those that an English model splits."""
        words = list(set(sample_words(texts)))
        ids_by_word = dict(zip(words, self._tokenize_words(words), strict=True))
        unknown_id = self.network.tokenizer.unk_token_id
        unknown_words = [word for word in words if unknown_id in ids_by_word[word]]
        split_words = []
        if self._is_english_only:
            split_words = [
                word for word in select_language_indicators(words) if len(ids_by_word[word]) > 1
            ]
        return Lexicon(frozenset(unknown_words), frozenset(split_words))
