import pandas as pd
import pytest
from steering_setup import NEGATIVE_REVIEWS, POSITIVE_REVIEWS
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc


@pytest.mark.download
def test_the_best_steering_layer_of_gpt2_is_a_middle_layer(gpt2_network):
    ranking = cc.rank_steering_layers(
        gpt2_network, NEGATIVE_REVIEWS[:16], POSITIVE_REVIEWS[:16], [0, 1, 6, 8]
    )
    assert ranking.figures["layer"] in (6, 8)
    assert ranking.rows["exact"].notna().sum() == 3


def test_precomputed_activations_give_the_same_ranking():
    model = build_model("llama")
    tokenizer = build_tokenizer("llama")
    negative = [f"{text} bad today" for text in sample_sentences(12)]
    positive = [f"{text} good today" for text in sample_sentences(12)]

    def encode_pairs(**encoder_options):
        encoder = cc.Encoder(model, tokenizer=tokenizer, **encoder_options)
        return cc.PairActivations(encoder.encode(negative), encoder.encode(positive))

    def rank_layers(activations):
        ranking = cc.rank_steering_layers(
            model, negative, positive, [0, 2], tokenizer=tokenizer, activations=activations
        )
        return ranking.rows

    actual = rank_layers(encode_pairs(layers=[2, 1, 0]))
    pd.testing.assert_frame_equal(actual, rank_layers(None), rtol=1e-3)
    with pytest.raises(cc.InputError, match="these layers"):
        rank_layers(encode_pairs(layers=[0]))
    with pytest.raises(cc.InputError, match="pooling last"):
        rank_layers(encode_pairs(layers=[0, 2], pooling="last"))
