"""Pairs that a model drafts."""

import pytest

import causalab_concepts as cc


@pytest.mark.download
def test_drafts_are_marked_as_model_written():
    model_name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    texts = ["Send me the report.", "Shut the door."]
    drafts = cc.draft_pairs(texts, "more polite", model_name)
    assert drafts["negative"].tolist() == texts
    assert "report" in drafts["positive"][0]
    assert set(drafts["origin"]) == {f"model-written by {model_name}"}
