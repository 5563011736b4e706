"""The package reproduces a dense implementation that was written from docs/estimator.md alone."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from dense_estimator import Pairs, estimate_dense_effect

import causalab_concepts as cc

ROW_COUNT = 300
PAIR_COUNT = 60
DIMENSION_COUNT = 8
TRUE_EFFECT = 1.0

# Steps 3, 4 and 7 round to float32, whose epsilon is 1.2e-7, and the outcome is of order 1.
# These studies agree within about 2e-8, and ten seeds of each of three designs within 3e-7.
ABSOLUTE_TOLERANCE = 1e-6

DISHES = ["soup", "salad", "pasta", "curry", "steak", "pizza", "risotto", "omelette"]
ADJECTIVES = [
    ["bland", "stale", "greasy", "disappointing"],
    ["tasty", "fresh", "superb", "delicious"],
]
DETAILS = ["We sat outside", "Music played", "Parking took ages", "I paid cash", "Friends came"]


@dataclass(frozen=True)
class Reviews:
    """Synthetic restaurant reviews, with the latent variables that generated them."""

    texts: list[str]
    activations: np.ndarray
    is_positive: np.ndarray
    is_late: np.ndarray
    details: np.ndarray


def generate_reviews(rng, is_positive, is_late, details, dishes, base_activations):
    """Write a review of each dish, with the concept in dimension 0 of its activations.

    The adjective always lies between "was" and a full stop, so ΔP has no component in the null
    space of P. Otherwise, the bands of step 9 depend on an arbitrary basis of that null space.
    """
    texts = []
    for side, late, detail_mask, dish in zip(is_positive, is_late, details, dishes, strict=True):
        adjective = rng.choice(ADJECTIVES[int(side)])
        opening = f"The {'late ' if late else ''}{dish} was {adjective}"
        texts.append(". ".join([opening, *np.array(DETAILS)[detail_mask]]) + ".")
    activations = base_activations + 0.2 * rng.normal(size=base_activations.shape)
    activations[:, 0] += 2.0 * is_positive
    # The package stores the pairs' activations in float32.
    activations = activations.astype(np.float32).astype(float)
    return Reviews(texts, activations, is_positive, is_late, details)


def generate_pairs(rng):
    """Generate pairs of distinct texts that differ in the adjective."""
    contexts = rng.choice(len(DISHES) * 2 ** len(DETAILS), PAIR_COUNT, replace=False)
    dish_indices, detail_bits = np.divmod(contexts, 2 ** len(DETAILS))
    details = (detail_bits[:, None] >> np.arange(len(DETAILS))) % 2 == 1
    dishes = np.array(DISHES)[dish_indices]
    is_late = rng.random(PAIR_COUNT) < 0.5
    base_activations = rng.normal(size=(PAIR_COUNT, DIMENSION_COUNT))
    negative, positive = (
        generate_reviews(rng, np.full(PAIR_COUNT, side), is_late, details, dishes, base_activations)
        for side in (False, True)
    )
    activations = np.stack([negative.activations, positive.activations])
    return Pairs(activations, (negative.texts, positive.texts))


def generate_observations(rng):
    """Generate reviews in which the positive ones are longer and more often say "late"."""
    is_positive = rng.random(ROW_COUNT) < 0.5
    is_late = rng.random(ROW_COUNT) < 0.3 + 0.4 * is_positive
    details = rng.random((ROW_COUNT, len(DETAILS))) < 0.35 + 0.3 * is_positive[:, None]
    dishes = rng.choice(DISHES, ROW_COUNT)
    base_activations = rng.normal(size=(ROW_COUNT, DIMENSION_COUNT))
    return generate_reviews(rng, is_positive, is_late, details, dishes, base_activations)


def generate_word_confounding(rng, reviews):
    """Return the effects of "late", a product of words, length and one activation."""
    log_length = np.log([len(text) for text in reviews.texts])
    word_effects = reviews.is_late * (1.0 + reviews.details[:, 0])
    # The activation's large coefficient keeps the undersmoothed penalty below its cap.
    return word_effects + 0.5 * log_length + 1.5 * reviews.activations[:, 3], {}


def generate_covariate_confounding(rng, reviews):
    """Return the effects of covariates and clusters, and the options that adjust for them."""
    age = rng.normal(size=ROW_COUNT) + reviews.is_positive
    income = rng.normal(size=ROW_COUNT)
    is_member = rng.random(ROW_COUNT) < 0.4
    cluster = rng.integers(100, size=ROW_COUNT)
    options = {
        "covariates": np.column_stack([age, income, is_member]),
        "cluster": cluster,
        "weights": rng.uniform(0.5, 2.0, ROW_COUNT),
    }
    cluster_effects = 0.2 * rng.normal(size=100)
    return age + 0.5 * age * income + 0.5 * is_member + cluster_effects[cluster], options


def generate_large_cluster_confounding(rng, reviews):
    """Merge 8 clusters, so that step 1 groups by text alone and step 10 uses the jackknife."""
    confounding, options = generate_covariate_confounding(rng, reviews)
    return confounding, options | {"cluster": np.maximum(options["cluster"], 7)}


def generate_curved_confounding(rng, reviews):
    """Return a quadratic in the activations plus the effect of "late", and a nonzero seed."""
    projection = reviews.activations[:, 1:3].sum(axis=1)
    return 0.4 * projection**2 + 1.5 * reviews.is_late, {"seed": 3}


STUDIES = {
    "words": (80, generate_word_confounding),
    "covariates": (1, generate_covariate_confounding),
    "large_cluster": (1, generate_large_cluster_confounding),
    "curved": (32, generate_curved_confounding),
}


@cache
def fit_study(name):
    """Return the package's effect, the dense effect and the difference in means of one study."""
    seed, generate_confounding = STUDIES[name]
    rng = np.random.default_rng(seed)
    pairs = generate_pairs(rng)
    reviews = generate_observations(rng)
    confounding, options = generate_confounding(rng, reviews)
    y = TRUE_EFFECT * reviews.is_positive + confounding + 0.3 * rng.normal(size=ROW_COUNT)
    subspace = cc.fit_subspace(*pairs.activations, texts=pairs.texts)
    effect = cc.estimate_effect(y, reviews.activations, subspace, texts=reviews.texts, **options)
    dense = estimate_dense_effect(y, reviews.activations, reviews.texts, pairs, **options)
    difference_in_means = y[reviews.is_positive].mean() - y[~reviews.is_positive].mean()
    return effect, dense, difference_in_means


def assert_estimates_match(actual, expected):
    """Compare the package's estimate, SE and interval with the dense implementation's."""
    np.testing.assert_allclose(
        [actual.estimate, actual.se, actual.ci_low, actual.ci_high],
        [expected.estimate, expected.standard_error, *expected.interval],
        rtol=0,
        atol=ABSOLUTE_TOLERANCE,
    )


@pytest.mark.parametrize("name", STUDIES)
def test_package_matches_dense_implementation(name):
    effect, dense, _ = fit_study(name)
    np.testing.assert_array_equal(effect.folds, [dense.folds])
    assert_estimates_match(effect["concept"].measurement.graded, dense.graded)
    assert_estimates_match(effect.per_edit, dense.per_edit)


@pytest.mark.parametrize("name", STUDIES)
def test_interval_covers_true_effect_and_excludes_difference_in_means(name):
    _, dense, difference_in_means = fit_study(name)
    lower_bound, upper_bound = dense.per_edit.interval
    assert TRUE_EFFECT - 0.35 < lower_bound < TRUE_EFFECT
    assert TRUE_EFFECT < upper_bound < TRUE_EFFECT + 0.35
    assert difference_in_means > upper_bound


def test_word_study_selects_features_in_every_round():
    _, dense, _ = fit_study("words")
    assert dense.selected_kinds == {"word", "interaction", "word product"}


def test_curved_study_adds_a_nonlinear_direction():
    _, dense, _ = fit_study("curved")
    assert dense.direction_count == 1
