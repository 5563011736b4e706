"""A randomised dose and DML estimate the same effect."""

import pytest
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc


def test_randomised_dose_and_dml_recover_the_slope_of_a_linear_outcome():
    model = build_model("gpt2")
    tokenizer = build_tokenizer("gpt2")
    encoder = cc.Encoder(model, "last", "last", tokenizer=tokenizer)
    negative = encoder.encode([f"{stem} bad" for stem in sample_sentences(60)])
    positive = encoder.encode([f"{stem} good" for stem in sample_sentences(60)])
    subspace = cc.fit_subspace(negative, positive)
    texts = sample_sentences(900, 1)
    dose_check = cc.randomised_dose(model, subspace, texts, " bad", " good", tokenizer=tokenizer)

    answer_ids = tokenizer.convert_tokens_to_ids(["bad", "good"])
    negative_weights, positive_weights = model.lm_head.weight[answer_ids].detach().numpy()
    expected = (positive_weights - negative_weights) @ subspace.basis @ subspace.typical_step()
    assert dose_check.randomised.estimate == pytest.approx(expected, rel=1e-4)
    assert dose_check.observational.estimate == pytest.approx(expected, rel=0.05)
