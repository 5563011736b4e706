"""The measurements that show what steering changed in each text (§9.6)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.models.chat import remove_reasoning
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.generation.continuations import Continuation
from causalab_concepts.steering.dosing import Dosing
from causalab_concepts.steering.failures import FailureKind, is_repetitive, serialize_failure_kinds
from causalab_concepts.subspace.result import Subspace

# In SDs of the change in Z that rewording alone causes: the one-sided 5% normal quantile.
WRONG_DIRECTION_Z_SCORE = 1.64
# One text is "not fluent" if its perplexity ratio exceeds this multiple of the fluency budget.
MAX_BUDGET_MULTIPLE = 4

TextScorer = Callable[[Sequence[str]], np.ndarray]


class _MemoizedTextFunction:
    """Calls `function` once for each distinct text, since many texts recur at several doses."""

    def __init__(self, function: Callable[[list[str]], ArrayLike]) -> None:
        self._function = function
        self._values_by_text: dict[str, np.ndarray] = {}

    def __call__(self, texts: list[str]) -> np.ndarray:
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._values_by_text]
        if new_texts:
            new_values = np.asarray(self._function(new_texts), float)
            self._values_by_text.update(zip(new_texts, new_values, strict=True))
        return np.array([self._values_by_text[text] for text in texts])


@dataclass(frozen=True)
class _EncodedTexts:
    """The n texts of one dose. An empty text has NaN in each numeric array.

    Attributes:
        generated_texts: (n,) the generated text alone, stripped.
        full_texts: The rewrites, or the originals with their continuations.
        coordinates: Z, (n, k), of `full_texts`.
        residuals: R, (n, d), the part of their activations outside the subspace.
        losses: (n,) their log perplexities.
    """

    generated_texts: np.ndarray
    full_texts: list[str]
    coordinates: np.ndarray
    residuals: np.ndarray
    losses: np.ndarray


class TextEvaluator:
    """Measures the texts of each dose against those of dose 0, which it must be given first."""

    def __init__(
        self,
        *,
        originals: list[str],
        is_rewrite: bool,
        subspace: Subspace,
        encoder: Encoder,
        loss_scorer: TextScorer,
        scorers_by_column: Mapping[str, TextScorer],
        fluency_budget: float,
        dosing: Dosing,
    ) -> None:
        self.originals = originals
        self.is_rewrite = is_rewrite
        self.subspace = subspace
        self.fluency_budget = fluency_budget
        self.dosing = dosing
        self._encoder = _MemoizedTextFunction(encoder.encode)
        self._loss_scorer = _MemoizedTextFunction(loss_scorer)
        self._scorers_by_column = {
            column: _MemoizedTextFunction(scorer) for column, scorer in scorers_by_column.items()
        }
        self._unsteered: _EncodedTexts | None = None

        _, self._original_residuals = subspace.decompose(encoder.encode(originals))
        # The root mean square distance between two different originals, from their total variance.
        total_variance = self._original_residuals.var(axis=0).sum()
        self._unrelated_distance = np.sqrt(2 * total_variance) or np.inf
        self._noise_per_leakage = _estimate_noise_per_leakage(subspace)

    def evaluate_dose(self, dose: float, continuations: list[Continuation]) -> pd.DataFrame:
        """Return the rows of `DoseResponse.texts` for one continuation of each original."""
        steered = self._encode_continuations(continuations)
        if self._unsteered is None:
            self._unsteered = steered
        unsteered = self._unsteered
        texts = steered.generated_texts

        realised_doses = self.dosing.realised(steered.coordinates, unsteered.coordinates)
        residual_changes = np.linalg.norm(steered.residuals - unsteered.residuals, axis=1)
        leakage = residual_changes / self.dosing.length
        perplexity_ratios = np.exp(steered.losses - unsteered.losses)

        is_empty = texts == ""
        is_unchanged = texts == unsteered.generated_texts
        is_finished = np.array([continuation.finished for continuation in continuations])
        original_distances = np.linalg.norm(steered.residuals - self._original_residuals, axis=1)
        is_unrelated = original_distances > self._unrelated_distance
        noise_threshold = WRONG_DIRECTION_Z_SCORE * self._noise_per_leakage * leakage
        is_reversed = realised_doses * np.sign(dose) < -noise_threshold
        failure_masks = {
            FailureKind.EMPTY: is_empty,
            FailureKind.REPETITIVE: np.array([is_repetitive(text) for text in texts]),
            FailureKind.CUT_OFF: self.is_rewrite & ~is_finished,
            FailureKind.UNRELATED: self.is_rewrite & is_unrelated,
            FailureKind.NOT_FLUENT: perplexity_ratios > MAX_BUDGET_MULTIPLE * self.fluency_budget,
            FailureKind.UNCHANGED: (dose != 0) & is_unchanged,
            FailureKind.WRONG_DIRECTION: is_reversed & ~is_unchanged,
        }
        failed_column = []
        for index in range(len(texts)):
            kinds = [kind for kind, mask in failure_masks.items() if mask[index]]
            failed_column.append(serialize_failure_kinds(kinds))

        columns = {
            "index": range(len(texts)),
            "dose": float(dose),
            "original": self.originals,
            "text": steered.full_texts,
            "failed": failed_column,
            "dose_realised": realised_doses,
            "leakage": leakage,
            "perplexity_ratio": perplexity_ratios,
        }
        for column, scorer in self._scorers_by_column.items():
            columns[column] = self._measure_nonempty_texts(scorer, texts, is_empty)
        return pd.DataFrame(columns)

    def _encode_continuations(self, continuations: list[Continuation]) -> _EncodedTexts:
        generated_texts = []
        full_texts = []
        for original, continuation in zip(self.originals, continuations, strict=True):
            if self.is_rewrite:
                rewrite = remove_reasoning(continuation.text).strip()
                generated_texts.append(rewrite)
                full_texts.append(rewrite)
            else:
                generated_texts.append(continuation.text.strip())
                full_texts.append(original + continuation.text)
        generated_array = np.array(generated_texts, object)
        is_empty = generated_array == ""
        activations = self._measure_nonempty_texts(self._encoder, full_texts, is_empty)
        losses = self._measure_nonempty_texts(self._loss_scorer, full_texts, is_empty)
        coordinates = activations @ self.subspace.basis
        residuals = activations - coordinates @ self.subspace.basis.T
        return _EncodedTexts(generated_array, full_texts, coordinates, residuals, losses)

    def _measure_nonempty_texts(
        self, function: _MemoizedTextFunction, texts: ArrayLike, is_empty: np.ndarray
    ) -> np.ndarray:
        """Return `function(texts)`, with NaN where `is_empty`. Originals replace those inputs."""
        values = function(np.where(is_empty, self.originals, texts).tolist())
        values[is_empty] = np.nan
        return values


def _estimate_noise_per_leakage(subspace: Subspace) -> float:
    """Return the SD of a coordinate of Z for each unit that R moves, among the negative texts.

    It is 0 for a subspace that holds no pairs.
    """
    if not subspace.edits:
        return 0.0
    coordinates, residuals = subspace.decompose(subspace.edits.activations[0])
    residual_variance = residuals.var(axis=0).sum() or 1
    return np.sqrt(coordinates.var(axis=0).mean() / residual_variance)
