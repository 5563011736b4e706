import numpy as np
import pytest

import causalab_concepts as cc


@pytest.mark.download
def test_token_coordinates_average_to_the_texts_and_tokens_join_to_the_text(
    gpt2_network, gpt2_sentiment_subspace
):
    texts = ["The soup was wonderful 😀 <b>café</b>", "The soup was awful"]
    result = cc.token_coordinates(gpt2_network, gpt2_sentiment_subspace, texts)
    by_text = result.rows.groupby("text")
    pooled_activations = cc.Encoder(gpt2_network, [8]).encode(texts)
    expected_coordinates, _ = gpt2_sentiment_subspace.decompose(pooled_activations)
    np.testing.assert_allclose(by_text["z_1"].mean(), expected_coordinates[:, 0], atol=1e-3)
    assert by_text["token"].sum().tolist() == [text.removeprefix("The") for text in texts]

    edits_by_token = result.rows.groupby("token")["edits"].mean()
    assert edits_by_token[" wonderful"] > 0 > edits_by_token[" awful"]
    assert "<b>" not in result._repr_html_()
