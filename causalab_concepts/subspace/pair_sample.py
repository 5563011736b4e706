"""The sample of pairs that a subspace method receives."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalab_concepts.core.model_identity import ModelIdentity


@dataclass(frozen=True)
class PairSample:
    """A subset of a concept's pairs. The diagnostics call each method on many such samples.

    Attributes:
        rows: (m,) the indices of these pairs among all the concept's pairs.
        rng: The random generator for any randomness that the method needs.
        source: The model and site, where the activations came from an Encoder.

    Examples:
        >>> def fit_longest_edit(pairs: cc.PairSample, k):
        ...     return pairs.differences[[np.linalg.norm(pairs.differences, axis=1).argmax()]].T
        >>> cc.register_method("longest_edit", fit_longest_edit)
        >>> cc.fit_subspace(negative, positive, method="longest_edit").basis.shape
        (768, 1)
    """

    # These four have a row for each of the concept's pairs, and are shared by all its samples.
    _negative: np.ndarray
    _positive: np.ndarray
    _differences: np.ndarray
    _classes: np.ndarray
    rows: np.ndarray
    rng: np.random.Generator
    source: ModelIdentity | None = None
    _derived: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        negative: np.ndarray,
        positive: np.ndarray,
        classes: np.ndarray | None,
        seed: int,
        source: ModelIdentity | None = None,
    ) -> PairSample:
        """Return the sample of all m pairs. The (m, 2) `classes` default to 0 and 1."""
        pair_count = len(negative)
        if classes is None:
            classes = np.tile([0, 1], (pair_count, 1))
        return cls(
            _negative=negative,
            _positive=positive,
            _differences=np.subtract(positive, negative, dtype=np.float64),
            _classes=classes,
            rows=np.arange(pair_count),
            rng=np.random.default_rng(seed),
            source=source,
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        """The dimension d of the activations."""
        return self._negative.shape[1]

    @property
    def negative(self) -> np.ndarray:
        """(m, d) activations of the negative texts."""
        return self._negative[self.rows].astype(np.float64, copy=False)

    @property
    def positive(self) -> np.ndarray:
        """(m, d) activations of the positive texts."""
        return self._positive[self.rows].astype(np.float64, copy=False)

    @property
    def text_activations(self) -> np.ndarray:
        """(2m, d) activations of the negative texts, followed by those of the positive texts."""
        return np.vstack([self.negative, self.positive])

    @cached_property
    def differences(self) -> np.ndarray:
        """(m, d) positive minus negative."""
        return self._differences[self.rows]

    @property
    def classes(self) -> np.ndarray:
        """(m, 2) codes of the concept's value in each text: 0 and 1, unless labels were given."""
        return self._classes[self.rows]

    @property
    def text_classes(self) -> np.ndarray:
        """(2m,) the class of each row of `text_activations`."""
        return self.classes.T.ravel()

    @property
    def class_count(self) -> int:
        """The number of values of the concept, over all its pairs."""
        return int(self._classes.max()) + 1

    @property
    def contrasts(self) -> np.ndarray:
        """(m, classes): +1 for the positive text's class and −1 for the negative text's."""
        indicators = np.eye(self.class_count)[self.classes]
        return indicators[:, 1] - indicators[:, 0]

    @property
    def orientations(self) -> np.ndarray:
        """(m,) +1 where the positive text has the higher class code, and −1 where the lower."""
        return np.sign(np.diff(self.classes)[:, 0])

    @cached_property
    def edit(self) -> np.ndarray:
        """(d,) mean difference, with each pair oriented from its lower class to its higher."""
        return self.orientations @ self.differences / len(self)

    def select(self, chosen: np.ndarray) -> PairSample:
        """Return the pairs that the boolean mask or index array `chosen` selects."""
        return replace(self, rows=self.rows[chosen])

    def derive(self, key: Hashable, compute: Callable[[np.ndarray, np.ndarray], Any]) -> Any:
        """Return these pairs' rows of `compute(negative, positive)`.

        It runs once, on all the concept's pairs, and is cached under `key` for every sample.
        """
        if key not in self._derived:
            self._derived[key] = compute(self._negative, self._positive)
        return self._derived[key][self.rows]

    def layers(self, indices: Sequence[int], layer_count: int) -> PairSample:
        """Return the same pairs at the `indices` among `layer_count` concatenated layers."""
        if layer_count == 1:
            return self
        layer_width = self.width // layer_count
        columns: slice | np.ndarray
        if len(indices) == 1:  # a slice needs no copy
            columns = slice(indices[0] * layer_width, (indices[0] + 1) * layer_width)
        else:
            offsets = np.arange(layer_width)
            columns = np.concatenate([index * layer_width + offsets for index in indices])
        source = None
        if self.source is not None:
            layers = [self.source.layers[index] for index in indices]
            source = self.source.with_layers(*layers)
        return self._select_columns(columns, source, cache_key=("layers", *indices))

    def head(self, index: int, head_count: int) -> PairSample:
        """Return the same pairs at one of a layer's `head_count` concatenated attention heads."""
        head_width = self.width // head_count
        columns = slice(index * head_width, (index + 1) * head_width)
        source = None
        if self.source is not None:
            source = self.source.model_copy(update={"head": index})
        return self._select_columns(columns, source, cache_key=("head", index))

    def _select_columns(
        self, columns: slice | np.ndarray, source: ModelIdentity | None, cache_key: Hashable
    ) -> PairSample:
        return replace(
            self,
            source=source,
            _derived=self._derived.setdefault(cache_key, {}),
            _negative=self._negative[:, columns],
            _positive=self._positive[:, columns],
            _differences=self._differences[:, columns],
        )


def split_by_layer(pairs: PairSample, layer_count: int) -> list[PairSample]:
    """Return the same pairs at each of `layer_count` concatenated layers."""
    return [pairs.layers([index], layer_count) for index in range(layer_count)]
