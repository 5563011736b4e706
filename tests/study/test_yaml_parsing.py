"""Scalars of a study file keep their spelling, and malformed YAML raises `InputError`."""

import contextlib
import json

import pytest
from data_tables import write_file
from hypothesis import given
from hypothesis import strategies as st

import causalab_concepts as cc
from causalab_concepts.study.study_file import load_study

YAML_WORDS = (
    "concepts data a pairs path effect folds &a *a << !!int !!binary !!set 010 1e9 .inf null"
)
YAML_FRAGMENTS = [*YAML_WORDS.split(), *":{}[],?- \n", ": "]
ARBITRARY_YAML = st.lists(st.sampled_from(YAML_FRAGMENTS), max_size=30).map("".join)


def build_billion_laughs():
    """Return ten lines of YAML whose aliases expand to 2 × 9^9 items."""
    lines = ["a0: &a0 [x, x]"]
    for level in range(1, 10):
        aliases = f"*a{level - 1}, " * 9
        lines.append(f"a{level}: &a{level} [{aliases}]")
    return "\n".join(lines) + "\n"


def test_names_and_periods_keep_their_spelling(tmp_path):
    text = """
    concepts: {a: {pairs: p.csv}}
    data: {path: d.csv, missing: [-99, 09]}
    panel: {unit: u, time: t, start: 2020.10, treated: 010}
    effect: {folds: 010, learner: lasso, learner_options: {eps: 0.10}}"""
    config = load_study(write_file(tmp_path / "s.yaml", text))
    assert config.panel.start == "2020.10"
    assert config.panel.treated == "010"
    assert config.data.missing == ["-99", "09"]
    assert config.effect.folds == 10
    assert config.effect.learner_options == {"eps": 0.1}


@pytest.mark.parametrize(
    "text",
    [build_billion_laughs(), "a: " + "[" * 2000, "a: &a [*a]", "? [a]\n: 1", "!!bool [a]"],
    ids=["alias_expansion", "deep_nesting", "recursive_alias", "unhashable_key", "wrong_tag"],
)
def test_pathological_yaml_is_rejected(text, tmp_path):
    with pytest.raises(cc.InputError, match="not valid YAML"):
        load_study(write_file(tmp_path / "s.yaml", text))


@given(ARBITRARY_YAML, st.integers(0, 10**6))
def test_any_study_file_loads_its_values_or_is_rejected(tmp_path_factory, text, seed):
    path = tmp_path_factory.getbasetemp() / "arbitrary.yaml"
    title = f"Title {text}."
    valid_yaml = f"concepts: {{a: {{pairs: p.csv}}}}\nseed: {seed}\ntitle: {json.dumps(title)}\n"
    config = load_study(write_file(path, valid_yaml))
    assert config.seed == seed
    assert config.title == title
    assert config.concepts["a"].pairs.name == "p.csv"

    with contextlib.suppress(cc.InputError):
        assert load_study(write_file(path, text)).concepts
