import pickle

import numpy as np
import pytest

import causalab_concepts as cc
from causalab_concepts.core.lexicon import Lexicon
from causalab_concepts.core.model_identity import ModelIdentity


@pytest.fixture
def activations():
    source = ModelIdentity(
        model="synthetic",
        revision=None,
        dtype="float32",
        weights="",
        layers=(0,),
        pooling="mean",
        normalize=False,
        chat_template=False,
    )
    lexicon = Lexicon(unknown_words=frozenset({"b"}), fragmented_words=frozenset())
    values = np.arange(6.0).reshape(3, 2)
    return cc.Activations.from_array(values, source, np.array([1, 2, 3]), ["a", "b", "c"], lexicon)


def test_pickling_preserves_the_values_and_every_attribute(activations):
    restored = pickle.loads(pickle.dumps(activations))
    np.testing.assert_array_equal(restored, activations)
    assert restored.source == activations.source
    assert restored.lexicon == activations.lexicon
    assert restored.tokens.tolist() == [1, 2, 3]
    assert restored.texts.tolist() == ["a", "b", "c"]


def test_row_selection_keeps_the_attributes_and_arithmetic_drops_them(activations):
    selection = activations[[2, 0]]
    assert selection.source == activations.source
    assert selection.tokens.tolist() == [3, 1]
    assert selection.texts.tolist() == ["c", "a"]
    assert type(activations + 1) is np.ndarray
