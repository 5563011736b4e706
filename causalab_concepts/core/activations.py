"""An array of activations that carries its source, its texts and their token counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalab_concepts.core.lexicon import Lexicon
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import Layer


class Activations(np.ndarray):
    """An (n, d) array with its `source`, its `texts` and the number of `tokens` in each.

    Selecting rows keeps all four attributes. Arithmetic returns a plain array.

    Attributes:
        source: The model, layers and pooling. A subspace or a map that is fitted on these
            activations refuses those of any other source.
        texts: (n,) the texts.
        tokens: (n,) the token count of each text.
        lexicon: The words of the texts that are outside the model's vocabulary.

    Examples:
        >>> states.shape, states.source.layers
        ((400, 768), (3,))
        >>> states[:2].texts.tolist() == texts[:2]
        True
    """

    source: ModelIdentity | None
    tokens: np.ndarray | None
    texts: np.ndarray | None
    lexicon: Lexicon | None

    @classmethod
    def from_array(
        cls,
        values: np.ndarray,
        source: ModelIdentity | None,
        tokens: np.ndarray | None,
        texts: Sequence[str] | np.ndarray | None = None,
        lexicon: Lexicon | None = None,
    ) -> Activations:
        """Return a view of the (n, d) `values` that carries the other arguments as attributes."""
        activations = values.view(cls)
        activations.source = source
        activations.tokens = tokens
        activations.texts = None if texts is None else np.array(texts, object)
        activations.lexicon = lexicon
        return activations

    def __array_finalize__(self, parent: np.ndarray | None) -> None:
        self.source = getattr(parent, "source", None)
        self.lexicon = getattr(parent, "lexicon", None)
        # A view may have other rows than its parent, so only __getitem__ sets the per-row values.
        self.tokens = None
        self.texts = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy's pickling would drop the attributes, which worker processes such as joblib's need.
        arguments = (np.asarray(self), self.source, self.tokens, self.texts, self.lexicon)
        return Activations.from_array, arguments

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        is_row_selection = not isinstance(key, tuple) and np.ndim(item) == 2
        if is_row_selection:
            item.tokens = None if self.tokens is None else self.tokens[key]
            item.texts = None if self.texts is None else self.texts[key]
        return item


def select_activation_layers(activations: Activations, layers: Sequence[Layer]) -> Activations:
    """Return a copy of the columns of `layers`, from activations of concatenated layers."""
    source = activations.source
    assert source is not None
    blocks = np.hsplit(activations, len(source.layers))
    blocks_by_layer = dict(zip(source.layers, blocks, strict=True))
    return Activations.from_array(
        np.hstack([blocks_by_layer[layer] for layer in layers]),
        source.with_layers(*layers),
        activations.tokens,
        activations.texts,
        activations.lexicon,
    )


def get_activation_source(values: object) -> ModelIdentity | None:
    """Return the `source` of `Activations`, or None for any other array."""
    return values.source if isinstance(values, Activations) else None
