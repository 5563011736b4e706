"""Fitted models that the tests of this directory share. No test may leave one changed."""

from functools import cache

import pytest
from steering_setup import NEGATIVE_REVIEWS, POSITIVE_REVIEWS, SteeringSetup

import causalab_concepts as cc
from causalab_concepts.models.model_wrapper import ModelWrapper


@pytest.fixture(scope="session")
def get_setup():
    """A function that builds each distinct `SteeringSetup` once."""
    return cache(SteeringSetup)


@pytest.fixture(params=["gpt2", "llama"])
def rank_two_setup(request, get_setup):
    return get_setup(request.param)


@pytest.fixture
def rank_one_setup(get_setup):
    return get_setup("llama", k=1)


@pytest.fixture(scope="session")
def gpt2_network():
    return ModelWrapper("openai-community/gpt2", with_head=True)


@pytest.fixture(scope="session")
def gpt2_sentiment_subspace(gpt2_network):
    encoder = cc.Encoder(gpt2_network, [8])
    negative = encoder.encode(NEGATIVE_REVIEWS)
    positive = encoder.encode(POSITIVE_REVIEWS)
    return cc.fit_subspace(negative, positive, splits=4)
