"""What to measure in a model's output: log-probabilities, a function of logits, or a state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from causalab_concepts.errors import InputError
from causalab_concepts.models.architecture import get_hidden_states
from causalab_concepts.models.batching import build_pooling_weights
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.scoring import compute_log_odds, resolve_label_index
from causalab_concepts.models.tokenized_input import TokenizedInput

Answer = str | Sequence[str]  # One continuation for all texts, or one for each text.
MetricFunction = Callable[[torch.Tensor], torch.Tensor]  # (rows, outputs) logits to (rows,).
TokenIds = tuple[int, ...]


class TargetToken(NamedTuple):
    """A token whose log-probability is added to `column` of the readout.

    It is predicted `offset` positions after the prompt's last token.
    """

    offset: int
    token_id: int
    column: int


@dataclass(frozen=True, slots=True)
class InputRow:
    """One model input for a text: `ids` are its prompt, then all but the last token of answers.

    A language model's logits are computed from the prompt's last token on.
    """

    text_index: int
    prompt: TokenizedInput
    ids: TokenIds
    targets: tuple[TargetToken, ...] = ()


class Readout:
    """Turns a model's output into `width` numbers for each text.

    If `required_token_ids` is set, only the logits of those tokens are computed, in that order.
    """

    width = 1
    required_token_ids: torch.Tensor | None = None

    def build_rows(self, text_index: int, prompt: TokenizedInput) -> list[InputRow]:
        """Return the model inputs that one text needs."""
        return [InputRow(text_index, prompt, prompt.ids)]

    def select_output_tensor(self, model_output: Any) -> torch.Tensor:
        """Return the tensor that `compute_values` takes."""
        return model_output.logits

    def compute_values(self, output: torch.Tensor, rows: Sequence[InputRow]) -> torch.Tensor:
        """Return (rows, width) values, which the caller sums over each text's rows."""
        raise NotImplementedError


class TargetLogProbabilities(Readout):
    """The log-probabilities of each row's `targets`, summed within each column."""

    def compute_values(self, output: torch.Tensor, rows: Sequence[InputRow]) -> torch.Tensor:
        entries: list[tuple[int, ...]] = []
        for row_index, row in enumerate(rows):
            entries.extend((row_index, *target) for target in row.targets)
        row_indices, offsets, token_ids, columns = torch.tensor(entries, device=output.device).T
        target_logits = output[row_indices, offsets, token_ids].float()
        log_normalizers = output.float().logsumexp(2)[row_indices, offsets]
        log_probabilities = target_logits - log_normalizers
        totals = log_probabilities.new_zeros(len(rows), self.width)
        return totals.index_put((row_indices, columns), log_probabilities, accumulate=True)


class TokenLogProbabilities(TargetLogProbabilities):
    """The log-probability of each token of a text after the first, which is the text's prompt."""

    def __init__(self, token_ids_by_text: Sequence[TokenIds]) -> None:
        self.token_ids_by_text = token_ids_by_text
        self.width = max(map(len, token_ids_by_text)) - 1

    def build_rows(self, text_index: int, prompt: TokenizedInput) -> list[InputRow]:
        token_ids = self.token_ids_by_text[text_index]
        targets = tuple(
            TargetToken(offset, token_id, column=offset)
            for offset, token_id in enumerate(token_ids[1:])
        )
        return [InputRow(text_index, prompt, token_ids[:-1], targets)]


def _tokenize_answer(network: ModelWrapper, answer: str) -> TokenIds:
    """Return the answer's tokens after other text: some tokenizers split a first word otherwise."""
    encode = partial(network.tokenizer.encode, add_special_tokens=False)
    context_ids = encode("the")
    joint_ids = encode("the" + answer)
    if joint_ids[: len(context_ids)] == context_ids:
        answer_ids = joint_ids[len(context_ids) :]
    else:
        answer_ids = encode(answer)
    if not answer_ids:
        raise InputError(f"An answer must have at least one token, got {answer!r}. Give a word.")
    return tuple(answer_ids)


def _broadcast_answer(answer: Answer, text_count: int) -> list[str]:
    """Return the continuation of each of `text_count` texts."""
    if isinstance(answer, str):
        return [answer] * text_count
    continuations = list(answer)
    if len(continuations) != text_count:
        raise InputError(
            f"An answer must be one string, or one for each of the {text_count} texts, got "
            f"{len(continuations)} strings."
        )
    return continuations


class AnswerLogProbabilities(TargetLogProbabilities):
    """The log-probability of each of several continuations, of any number of tokens.

    Text indices wrap around at `text_count`, so both texts of a pair have the pair's answers.
    """

    def __init__(self, network: ModelWrapper, answers: Sequence[Answer], text_count: int) -> None:
        if network.head_type != "CausalLM":
            raise InputError(
                f"Answers need a causal language model with its head, and {network.name} is not "
                "one. Choose such a model, or a classifier and one of its labels."
            )
        self.width = len(answers)
        self.context_length = network.max_sequence_length
        columns = [_broadcast_answer(answer, text_count) for answer in answers]
        ids_by_answer = {
            answer: _tokenize_answer(network, answer) for answer in set().union(*columns)
        }
        self.answer_ids_by_text: list[list[TokenIds]] = []
        for text_answers in zip(*columns, strict=True):
            answer_ids = [ids_by_answer[answer] for answer in text_answers]
            if len(set(answer_ids)) < len(answer_ids):
                raise InputError(
                    f"Two of the answers {list(text_answers)} are the same tokens to this model. "
                    "Make them differ."
                )
            self.answer_ids_by_text.append(answer_ids)

    def _get_answer_index(self, text_index: int) -> int:
        """Return the text's index in `answer_ids_by_text`."""
        return text_index % len(self.answer_ids_by_text)

    def build_rows(self, text_index: int, prompt: TokenizedInput) -> list[InputRow]:
        """Return one row for each set of answers that differ only in their last token."""
        targets_by_prefix: dict[TokenIds, list[TargetToken]] = {}
        text_answers = self.answer_ids_by_text[self._get_answer_index(text_index)]
        for column, answer_ids in enumerate(text_answers):
            input_length = len(prompt.ids) + len(answer_ids) - 1
            if input_length > self.context_length:
                raise InputError(
                    f"A text and its answer need {input_length} tokens, which exceeds the model's "
                    f"context of {self.context_length}. Set `max_length`."
                )
            targets = targets_by_prefix.setdefault(answer_ids[:-1], [])
            for offset, token_id in enumerate(answer_ids):
                targets.append(TargetToken(offset, token_id, column))
        return [
            InputRow(text_index, prompt, prompt.ids + answer_prefix, tuple(targets))
            for answer_prefix, targets in targets_by_prefix.items()
        ]


class AnswerLogOdds(AnswerLogProbabilities):
    """The second answer's log-probability minus the first's.

    For single-token answers this is the logit difference, which needs no other token's logit.
    """

    def __init__(self, network: ModelWrapper, answers: Sequence[Answer], text_count: int) -> None:
        super().__init__(network, answers, text_count)
        max_answer_length = max(max(map(len, answer_ids)) for answer_ids in self.answer_ids_by_text)
        if max_answer_length == 1 and network.supports_selected_logits:
            token_ids = torch.tensor(self.answer_ids_by_text)[..., 0]
            self.required_token_ids, self._logit_columns = token_ids.unique(return_inverse=True)

    def compute_values(self, output: torch.Tensor, rows: Sequence[InputRow]) -> torch.Tensor:
        if self.required_token_ids is None:
            return super().compute_values(output, rows).diff(dim=1)
        answer_indices = [self._get_answer_index(row.text_index) for row in rows]
        logit_columns = self._logit_columns[answer_indices].to(output.device)
        return output[:, 0].float().gather(1, logit_columns).diff(dim=1)


class LogitMetric(Readout):
    """A function of a classifier's logits, or of a language model's logits at the last token."""

    def __init__(self, network: ModelWrapper, metric: MetricFunction) -> None:
        if not network.head_type:
            raise InputError(f"{network.name} has no logits. Use a language model or a classifier.")
        self.metric = metric

    def compute_values(self, output: torch.Tensor, rows: Sequence[InputRow]) -> torch.Tensor:
        logits = output.flatten(0, -2).float()
        values = torch.as_tensor(self.metric(logits))
        if values.shape != (len(rows),):
            raise InputError(
                f"`metric` must return one number a row, shape {(len(rows),)}, got shape "
                f"{tuple(values.shape)}."
            )
        return values[:, None]


class PooledFinalState(Readout):
    """The final hidden state, averaged over the prompt's pooled tokens."""

    def select_output_tensor(self, model_output: Any) -> torch.Tensor:
        return get_hidden_states(model_output)

    def compute_values(self, output: torch.Tensor, rows: Sequence[InputRow]) -> torch.Tensor:
        weights = build_pooling_weights([row.prompt for row in rows], output.shape[1])
        return torch.bmm(weights.to(output.device), output.float())[:, 0]


def build_behaviour_readout(
    network: ModelWrapper,
    text_count: int,
    negative_answer: Answer | None = None,
    positive_answer: Answer | None = None,
    label: str | None = None,
    metric: MetricFunction | None = None,
) -> Readout | None:
    """Return the scalar readout that should be higher with the concept, or None if none is set."""
    if (negative_answer is None) != (positive_answer is None):
        missing_name = "negative_answer" if negative_answer is None else "positive_answer"
        raise InputError(f"`{missing_name}` is missing. Give both answers, or neither.")
    definitions = {"answers": positive_answer, "`label`": label, "`metric`": metric}
    defined_names = [name for name, value in definitions.items() if value is not None]
    if len(defined_names) > 1:
        raise InputError(
            "Give only one of both answers, a classifier's `label` and `metric`, got "
            f"{' and '.join(defined_names)}."
        )
    if negative_answer is not None and positive_answer is not None:
        return AnswerLogOdds(network, [negative_answer, positive_answer], text_count)
    if label is not None:
        class_index = resolve_label_index(network.config, label, network.head_type or "none") or 0
        return LogitMetric(
            network, lambda logits: compute_log_odds(logits, class_index, network.config)
        )
    if metric is not None:
        return LogitMetric(network, metric)
    return None
