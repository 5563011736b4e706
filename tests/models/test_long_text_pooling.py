"""`long_texts="pool"` averages the chunks of a text, and truncates nothing."""

import numpy as np
from tiny import sample_sentences

import causalab_concepts as cc


def test_a_long_text_is_the_mean_of_its_chunks(tiny_model_path):
    words = " ".join(sample_sentences(10)).split()[:24]
    long_text = " ".join(words)
    chunks = [" ".join(words[start : start + 8]) for start in (0, 8, 16)]
    truncating_encoder = cc.Encoder(tiny_model_path, [0, 1], max_length=11)
    pooling_encoder = cc.Encoder(
        tiny_model_path, [0, 1], max_length=11, long_texts="pool", normalize=True
    )
    chunk_activations = np.asarray(truncating_encoder.encode(chunks)).reshape(3, 2, -1)
    expected = np.array([chunk_activations.mean(axis=0), chunk_activations[0]])
    expected /= np.linalg.norm(expected, axis=2, keepdims=True)

    activations, is_truncated = pooling_encoder.read([long_text, chunks[0]])
    np.testing.assert_allclose(activations, expected.reshape(2, -1), atol=1e-5)
    assert not is_truncated.any()
    _, is_truncated = truncating_encoder.read([long_text])
    assert is_truncated.all()
