"""`Scorer` against the model's own loss and logits, and against transformers' pipeline."""

import numpy as np
import pytest
import torch
import transformers
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc

CLASSIFIER_CLASS = "AutoModelForSequenceClassification"


@pytest.mark.parametrize(("model_type", "head"), [("llama", None), ("bert", CLASSIFIER_CLASS)])
def test_scores_equal_the_models_loss_or_logit_difference(model_type, head, tmp_path):
    texts = sample_sentences(24)
    model = build_model(model_type, head=head)
    tokenizer = build_tokenizer(model_type)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = []
    for ids in tokenizer(texts)["input_ids"]:
        input_ids = torch.tensor([ids])
        if head:
            expected.append(model(input_ids).logits[0].diff().item())
        else:
            expected.append(model(input_ids, labels=input_ids).loss.item())
    np.testing.assert_allclose(cc.Scorer(tmp_path)(texts), expected, atol=1e-4)


def test_multi_label_scores_equal_those_of_the_pipeline():
    texts = sample_sentences(6, 1)
    model = build_model("bert", 0, CLASSIFIER_CLASS)
    model.config.problem_type = "multi_label_classification"
    tokenizer = build_tokenizer("bert")
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tokenizer, top_k=None)
    expected = []
    for predictions in pipeline(texts):
        scores = {prediction["label"]: prediction["score"] for prediction in predictions}
        expected.append(scores["LABEL_1"])
    log_odds = cc.Scorer(model, "LABEL_1", tokenizer=tokenizer)(texts)
    np.testing.assert_allclose(1 / (1 + np.exp(-log_odds)), expected, atol=1e-5)
