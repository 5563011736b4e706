"""Every model family gives the same results on a GPU as on the CPU."""

import copy
from typing import NamedTuple

import numpy as np
import pytest
import torch
from families import (
    ENCODERS,
    FAMILIES,
    build_family_model,
    get_behaviour_options,
    is_language_model,
    is_quantized,
)
from tiny import build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

TOKENIZER = build_tokenizer("llama")
NEGATIVE = [f"{stem} bad today" for stem in sample_sentences(24, 0, 8)]
POSITIVE = [f"{stem} good today" for stem in sample_sentences(24, 0, 8)]
TEXTS = [*sample_sentences(30, 1, 20), *NEGATIVE[:3], *POSITIVE[:3]]


class ModelCopies(NamedTuple):
    cpu: torch.nn.Module
    gpu: torch.nn.Module


@pytest.fixture(scope="module", params=[name for name in FAMILIES if not is_quantized(name)])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def models(family, tmp_path_factory):
    model = build_family_model(family, tmp_path_factory.mktemp("model"))
    return ModelCopies(cpu=model, gpu=copy.deepcopy(model).cuda())


def assert_devices_agree(compute_values, models):
    expected = compute_values(models.cpu)
    actual = compute_values(models.gpu)
    np.testing.assert_allclose(actual, expected, atol=2e-4 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_encoding_equals_the_cpu_result(models, pooling):
    def encode_texts(model):
        return cc.Encoder(model, [0, 2, "last"], pooling, tokenizer=TOKENIZER).encode(TEXTS)

    assert_devices_agree(encode_texts, models)


@pytest.mark.parametrize("position", ["last", "span"])
def test_interchange_equals_the_cpu_result(family, models, position):
    if family in ENCODERS:
        pytest.skip("the model has no output head")
    bases = np.linalg.qr(np.random.default_rng(0).normal(size=(1, 32, 2))).Q
    swaps = [Swap(cc.Site(0)), Swap(cc.Site(2), bases)]
    behaviour = get_behaviour_options(family)

    def run_swaps(model):
        task = cc.InterchangeTask(
            model, NEGATIVE, POSITIVE, position=position, tokenizer=TOKENIZER, **behaviour
        )
        return task.run(swaps)

    assert_devices_agree(run_swaps, models)


@pytest.mark.parametrize("anchored", [True, False])
def test_steered_texts_equal_the_cpu_result(family, models, anchored):
    if not is_language_model(family):
        pytest.skip("the model generates no text")
    encoder = cc.Encoder(models.cpu, [1], "last", tokenizer=TOKENIZER)
    subspace = cc.fit_subspace(
        encoder.encode(NEGATIVE), encoder.encode(POSITIVE), method="mean_difference", splits=2
    )
    steering_map = cc.shift(subspace, 20, allow_rejected=True)
    options = {"anchored": anchored, "max_new_tokens": 6, "tokenizer": TOKENIZER}
    expected = cc.generate_steered(models.cpu, steering_map, TEXTS[:6], [-1, 2], **options)
    actual = cc.generate_steered(models.gpu, steering_map, TEXTS[:6], [-1, 2], **options)
    assert actual.equals(expected)
    assert expected["text"].nunique() > 1
