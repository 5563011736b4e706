"""A keyword argument of the Python interface takes effect, or is refused."""

import pickle

import numpy as np
import pandas as pd
import planted
import pytest
from front_ends import apply_overrides
from setting_cases import ANSWERS, MINIMAL_STUDY
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from tiny import build_model, build_tokenizer

import causalab_concepts as cc

pytestmark = pytest.mark.usefixtures("fronts")

OUTCOME, ACTIVATIONS, DIRECTION = planted.simulate_confounded_data(400)
TREATMENT = ACTIVATIONS[:, :1]
CONTROLS = ACTIVATIONS[:, 1:]
LOADED_MODEL = {"model": build_model("gpt2"), "tokenizer": build_tokenizer("gpt2")}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cc.double_ml(OUTCOME, TREATMENT, CONTROLS, controls="outcome"), "`controls`"),
        (
            lambda: cc.double_ml(OUTCOME, TREATMENT, CONTROLS, pair_uncertainty="none"),
            "Unknown option",
        ),
        (
            lambda: cc.double_ml(OUTCOME, TREATMENT, CONTROLS, learner="lasso", penalty=1),
            "`penalty`",
        ),
        (
            lambda: cc.double_ml(OUTCOME, TREATMENT, CONTROLS, folds=np.arange(400) % 4, repeats=3),
            "`repeats`",
        ),
        (
            lambda: cc.double_ml(OUTCOME**2, TREATMENT, CONTROLS, learner=PoissonRegressor()),
            "give a pair",
        ),
        (lambda: cc.fit_subspace(*planted.simulate_pairs(DIRECTION), 2, DIRECTION[:, None]), "`k`"),
        (
            lambda: cc.fit_subspace(
                *planted.simulate_pairs(DIRECTION), method=DIRECTION[:, None], options={"a": 1}
            ),
            "`options`",
        ),
        (
            lambda: cc.fit_subspace(*planted.simulate_pairs(DIRECTION), best_layers=2),
            "needs a search",
        ),
        (lambda: cc.Encoder(cc.Encoder("lm").network, precison="float16"), "'precision'"),
        (lambda: cc.Encoder(cc.Encoder("lm").network, device="cpu"), "loaded already"),
        (
            lambda: cc.run_study(
                apply_overrides(MINIMAL_STUDY, {"model.precision": "float16"}), **LOADED_MODEL
            ),
            "loaded already",
        ),
        (
            lambda: cc.run_study(
                apply_overrides(MINIMAL_STUDY, {"model.device": "cpu"}), **LOADED_MODEL
            ),
            "loaded already",
        ),
    ],
)
def test_a_keyword_that_would_have_no_effect_is_refused(call, message):
    with pytest.raises(cc.InputError, match=message):
        call()


def test_controls_a_learner_pair_and_a_loaded_model_take_effect():
    z = ACTIVATIONS @ DIRECTION
    x = ACTIVATIONS - np.outer(z, DIRECTION)
    effect = cc.double_ml(OUTCOME, {"z": z}, x, controls="covariates")["z"]
    assert effect.estimate == pytest.approx(1, abs=0.15)
    probability = 1 / (1 + np.exp(-x[:, 0]))
    y = (np.random.default_rng(0).random(400) < probability).astype(int)
    effect = cc.double_ml(y, {"z": z}, x, learner=(LogisticRegression(), "ridge"))["z"]
    assert effect.ci_low < 0 < effect.ci_high < 0.1
    assert cc.run_study(MINIMAL_STUDY, **LOADED_MODEL).config["model"]["revision"] is None


def test_a_supplied_basis_is_cross_validated_without_refitting():
    pairs = pd.read_csv("pairs.csv")
    task = cc.InterchangeTask("lm", pairs["negative"], pairs["positive"], **ANSWERS)
    sides = task.activations([1])
    subspace = cc.fit_subspace(*sides, method=cc.fit_subspace(*sides).basis)
    expected = cc.run_interchange(task, subspace).subspace
    assert cc.cross_validate(task, subspace).subspace.accuracy == expected.accuracy


def test_activations_keep_their_source_when_pickled():
    activations = cc.Encoder("lm").encode(["the cat", "a big dog"])
    copied = pickle.loads(pickle.dumps(activations))
    assert copied.source == activations.source
    assert list(copied.tokens) == [2, 3]
    np.testing.assert_array_equal(copied, activations)
