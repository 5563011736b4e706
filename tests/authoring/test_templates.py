"""Pairs from templates."""

import pandas as pd
import pytest

import causalab_concepts as cc
from causalab_concepts.cli import main


def test_templates_give_a_pair_for_every_filling(tmp_path):
    templates_path = tmp_path / "templates.txt"
    templates_path.write_text("[|Please] {verb} the {thing}.\n\n=[no|yes] {thing}\n")
    output_path = tmp_path / "pairs.csv"
    fills = ["--fill", "verb=send, sign", "--fill", "thing=form,café bill"]
    assert main(["pairs", "template", str(templates_path), *fills, "--out", str(output_path)]) == 0
    pairs = pd.read_csv(output_path)
    assert pairs.iloc[3, :2].tolist() == ["sign the café bill.", "Please sign the café bill."]
    assert len(pairs) == 6
    assert not pairs["negative"].str.startswith("=").any()


@pytest.mark.parametrize(
    ("template", "message"), [("no edit", "needs an edit"), ("[a|b] {thign}", "thing")]
)
def test_an_invalid_template_is_rejected(template, message):
    with pytest.raises(cc.InputError, match=message):
        cc.template_pairs([template], {"thing": ["x"]})
