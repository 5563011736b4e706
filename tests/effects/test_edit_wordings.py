"""The pairs' own texts: their wordings, their language, and their storage."""

from itertools import product

import numpy as np
import planted
import pytest
from edit_scenarios import CONCEPT_AXIS, encode_texts, fit_respect_subspace

import causalab_concepts as cc
from causalab_concepts.study.demo import demo_tables

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def fit_prefix_subspace(prefix):
    """Return the subspace of 40 pairs whose edit prepends `prefix`."""
    texts = demo_tables()[1]["reply"][:40].tolist()
    prefixed_texts = [f"{prefix} {text}" for text in texts]
    return cc.fit_subspace(encode_texts(*texts), encode_texts(*prefixed_texts))


def build_german_texts(adjective):
    subjects = ["Meine Schwester", "Der Nachbar", "Unser Lehrer"]
    times = ["gestern", "heute morgen", "letzte Woche"]
    dishes = ["eine warme Suppe", "einen frischen Kuchen"]
    return [
        f"{subject} hat {time} {dish} bestellt und fand alles {adjective}, obwohl niemand "
        "geholfen hatte."
        for subject, time, dish in product(subjects, times, dishes)
    ]


@pytest.mark.download
def test_a_single_wording_is_reported():
    assert "one edit, adding “purple”" in " ".join(fit_prefix_subspace("Purple").reasons)
    assert fit_respect_subspace().diagnostics.wording.sign_agreement > 0.95


def test_unrelated_wordings_give_a_noisy_verdict():
    rng = np.random.default_rng(0)
    negative = rng.normal(size=(80, 24))
    wordings = np.arange(80) % 4
    positive = (
        negative
        + planted.draw_orthonormal_axes(24, 4)[wordings]
        + 0.02 * rng.normal(size=negative.shape)
    )
    negative_texts = [f"text {index}" for index in range(80)]
    positive_texts = [f"text {index} w{wording}" for index, wording in enumerate(wordings)]

    assert cc.fit_subspace(negative, positive, method="mean_difference").verdict == "clean"
    subspace = cc.fit_subspace(
        negative, positive, method="mean_difference", texts=(negative_texts, positive_texts)
    )
    assert subspace.verdict == "noisy"
    assert "their own wording is held out" in subspace.reasons[0]


def test_few_wordings_widen_the_interval():
    """Each wording has its own effect, and the concept's is the mean over all wordings."""
    y, activations, _ = planted.simulate_confounded_data(4000)
    negative = np.random.default_rng(0).normal(size=(120, 24))
    repeated_wordings = np.arange(120) % 6
    positive = negative + np.outer(np.linspace(0.5, 1.5, 6)[repeated_wordings], CONCEPT_AXIS)

    def estimate_pair_se(wordings):
        texts = (["a"] * 120, [f"a w{wording}" for wording in wordings])
        subspace = cc.fit_subspace(negative, positive, texts=texts)
        return cc.estimate_effect(y, activations, subspace).per_edit.se_pairs

    assert estimate_pair_se(repeated_wordings) == pytest.approx(0.374 / 6**0.5, rel=0.15)
    assert estimate_pair_se(range(120)) == pytest.approx(0.342 / 120**0.5, rel=0.15)


@pytest.mark.download
def test_texts_outside_the_model_vocabulary_give_no_effect():
    emoji_subspace = fit_prefix_subspace("\U0001f60a")
    assert emoji_subspace.verdict == "none"
    assert "unknown token" in emoji_subspace.reasons[0]

    negative = build_german_texts("schrecklich")
    positive = build_german_texts("wunderbar")
    with pytest.raises(cc.NoSubspaceError, match=r"another language.*multilingual-MiniLM"):
        cc.fit_subspace(encode_texts(*negative), encode_texts(*positive)).admitted()
    with pytest.raises(cc.Refused, match="another language"):
        cc.estimate_effect(
            np.arange(36), encode_texts(*negative, *positive), fit_respect_subspace()
        )
    multilingual_subspace = cc.fit_subspace(
        encode_texts(*negative, model=MULTILINGUAL_MODEL),
        encode_texts(*positive, model=MULTILINGUAL_MODEL),
    )
    assert multilingual_subspace.verdict != "none"


@pytest.mark.download
def test_a_saved_subspace_keeps_its_pairs(tmp_path):
    subspace = fit_respect_subspace()
    loaded = cc.Subspace.load(subspace.save(tmp_path / "respect"))
    np.testing.assert_array_equal(loaded.edits.activations, subspace.edits.activations)
    np.testing.assert_array_equal(loaded.edits.units, subspace.edits.units)
    np.testing.assert_array_equal(loaded.edits.texts, subspace.edits.texts)
