"""For every model family, encoding, interchange and steering equal a reference with hooks."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from families import (
    CLASSIFIERS,
    ENCODERS,
    FAMILIES,
    build_family_model,
    get_behaviour_options,
    is_language_model,
    is_quantized,
)
from reference_hooks import HookedRun
from tiny import build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.models.generation.greedy import generate_continuations

TOKENIZER = build_tokenizer("llama")
STEMS = list(dict.fromkeys(sample_sentences(14, 0, 8)))
NEGATIVE = [f"{stem} bad today" for stem in STEMS]
POSITIVE = [f"{stem} good today" for stem in STEMS]
TEXTS = [*sample_sentences(6, 1, 20), *NEGATIVE[:3], *POSITIVE[:3]]
UNSUPPORTED_COMPONENTS = {"mamba": ("mlp", "attention_heads")}


class ReferenceModel:
    """Runs one text at a time with a PyTorch hook. The blocks are the first list of 4 modules."""

    def __init__(self, family, model):
        self.family = family
        self.model = model
        if family not in ENCODERS:
            self.text_model = model
        elif family.startswith("t5"):
            self.text_model = model.encoder
        else:
            self.text_model = model.text_model
        self.blocks = next(
            module
            for module in self.text_model.modules()
            if isinstance(module, torch.nn.ModuleList) and len(module) == 4
        )

    @torch.no_grad()
    def run_with_hook(self, token_ids, layer, transform=None):
        """Return the model's first output, and the activations at `layer` before `transform`."""
        recorded = []

        def record_and_transform(_module, _arguments, output):
            hidden_states = output if torch.is_tensor(output) else output[0]
            recorded.append(hidden_states[0].float().clone())
            if transform:
                hidden_states[0] = transform(hidden_states[0].clone())

        with self.blocks[layer].register_forward_hook(record_and_transform):
            output = self.text_model(input_ids=torch.tensor([token_ids]))
        return HookedRun(output[0][0].float(), recorded[0])

    def build_encoder(self, layers, pooling="last", **options):
        return cc.Encoder(
            self.model, layers, pooling, tokenizer=TOKENIZER, progress=False, **options
        )

    def assert_close(self, actual, expected):
        # An 8-bit model rounds the input of each matrix product.
        relative_tolerance = 0.1 if is_quantized(self.family) else 2e-4
        tolerance = relative_tolerance * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


@pytest.fixture(scope="module", params=FAMILIES)
def reference(request, tmp_path_factory):
    family = request.param
    if is_quantized(family):
        pytest.importorskip("bitsandbytes")
    return ReferenceModel(family, build_family_model(family, tmp_path_factory.mktemp("model")))


@pytest.mark.slow
def test_encoding_equals_the_reference_and_does_not_modify_the_model(reference):
    layers = [0, 2]
    encoder = reference.build_encoder(layers, "mean")
    actual = encoder.encode(TEXTS)
    is_causal = is_language_model(reference.family) or reference.family == "clip"
    assert encoder.network.is_causal == is_causal
    first_pooled_token = 1 if is_causal else 0
    expected = []
    for text in TEXTS:
        runs = [reference.run_with_hook(TOKENIZER.encode(text), layer) for layer in layers]
        expected.append(torch.cat([run.activations[first_pooled_token:].mean(0) for run in runs]))
    reference.assert_close(actual, np.array(expected))


@pytest.mark.slow
@pytest.mark.parametrize("component", ["mlp", "attention_heads"])
def test_a_component_differs_from_the_residual_stream_or_is_refused(reference, component):
    if component in UNSUPPORTED_COMPONENTS.get(reference.family, ()):
        with pytest.raises(cc.InputError, match="residual_stream"):
            reference.build_encoder([1], component=component).encode(TEXTS)
        return
    encoder = reference.build_encoder([1], component=component)
    batched = encoder.encode(TEXTS)
    residual_stream = reference.build_encoder([1]).encode(TEXTS)
    unbatched = np.vstack([encoder.encode([text]) for text in TEXTS[:4]])
    reference.assert_close(batched[:4], unbatched)
    assert np.linalg.norm(batched - residual_stream) > 0.05 * np.linalg.norm(residual_stream)


def copy_token_activations(source_activations, token_index, activations):
    activations[token_index] = source_activations[token_index]
    return activations


@pytest.mark.slow
@pytest.mark.parametrize(("position", "token_index"), [("last", -1), ("span", -2)])
def test_interchange_equals_the_reference(reference, position, token_index):
    options = get_behaviour_options(reference.family) | {"tokenizer": TOKENIZER}
    if reference.family in ENCODERS:
        with pytest.raises(cc.InputError, match="causal language model"):
            cc.InterchangeTask(reference.model, NEGATIVE, POSITIVE, **options)
        return
    task = cc.InterchangeTask(reference.model, NEGATIVE, POSITIVE, position=position, **options)
    layers = (0, 2)
    pair_indices = np.arange(5)
    answer_ids = TOKENIZER.encode("is are")[1:]
    expected = []
    for layer, pair_index in product(layers, pair_indices):
        base_ids = TOKENIZER.encode(NEGATIVE[pair_index])
        source = reference.run_with_hook(TOKENIZER.encode(POSITIVE[pair_index]), layer)
        transform = partial(copy_token_activations, source.activations, token_index)
        logits = reference.run_with_hook(base_ids, layer, transform).logits
        if reference.family not in CLASSIFIERS:
            logits = logits[-1, answer_ids]
        expected.append(logits.diff().item())

    swaps = [Swap(cc.Site(layer)) for layer in layers]
    reference.assert_close(task.run(swaps, pairs=pair_indices)[1:, 0].ravel(), expected)
    task.network.supports_forks = False  # Run whole texts, with no prefix cache.
    reference.assert_close(task.run(swaps, pairs=pair_indices)[1:, 0].ravel(), expected)


@pytest.mark.slow
def test_steering_applies_at_every_generation_step(reference):
    encoder = reference.build_encoder([1])
    subspace = cc.fit_subspace(
        encoder.encode(NEGATIVE), encoder.encode(POSITIVE), method="mean_difference", splits=2
    )
    steering_map = cc.shift(subspace, 20, allow_rejected=True)
    shift = torch.tensor(20 * subspace.basis @ subspace.typical_step(), dtype=torch.float32)
    first_steered_token = 1 if encoder.network.is_causal else 0

    def add_shift(activations):
        activations[first_steered_token:] += shift
        return activations

    token_ids = TOKENIZER.encode(TEXTS[0])[:6]
    expected = reference.run_with_hook(token_ids, 1, add_shift).logits
    with cc.steer(reference.model, steering_map):
        reference.assert_close(reference.run_with_hook(token_ids, 1).logits, expected.numpy())
    if not is_language_model(reference.family):
        return

    with cc.steer(reference.model, steering_map), torch.no_grad():
        generation = reference.model.generate(
            input_ids=torch.tensor([token_ids]),
            max_new_tokens=4,
            min_new_tokens=4,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
    generated_ids = generation.sequences[0, :-1].tolist()
    expected = reference.run_with_hook(generated_ids, 1, add_shift).logits[-4:]
    reference.assert_close(torch.cat(generation.logits), expected.numpy())
    if is_quantized(reference.family):
        return

    network = encoder.network
    with cc.steer(network, steering_map, "generated"):
        unbatched_texts = [
            generate_continuations(network, [text], False, 3)[0].text for text in TEXTS[:4]
        ]
    steered = cc.generate_steered(
        network, steering_map, TEXTS[:4], [-1, 1], anchored=False, max_new_tokens=3
    )
    assert steered.query("dose == 1")["text"].tolist() == unbatched_texts
