"""Batched, resumed swaps equal a reference implementation that runs one text at a time."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from interchange_tasks import (
    NEGATIVE,
    POSITIVE,
    RANDOM_BASIS,
    TEMPLATE,
    UNEQUAL_NEGATIVE,
    UNEQUAL_POSITIVE,
    build_tiny_task,
)
from reference_hooks import compute_answer_log_probability, run_with_layer_hook
from tiny import build_model, build_tokenizer

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap, combine_swaps

BASIS_TENSOR = torch.tensor(RANDOM_BASIS, dtype=torch.float32)


def project_on_basis(difference):
    return difference @ BASIS_TENSOR @ BASIS_TENSOR.T


def project_on_complement(difference):
    return difference - project_on_basis(difference)


def keep_full_difference(difference):
    return difference


def apply_reference_swap(activations, *, position, base, source, project, end_token_count):
    """Swap in place, for texts that end with their edit, one shared word and any end token."""
    if position == "last":
        activations[len(base) - 1] += project(source[-1] - base[-1])
        return activations
    suffix_length = 1 + end_token_count
    edit_start = min(len(base), len(source)) - suffix_length - 1
    edit_stop = len(base) - suffix_length
    base_edit = base[edit_start:-suffix_length]
    source_edit = source[edit_start:-suffix_length]
    if len(base_edit) == len(source_edit):
        edit_difference = source_edit - base_edit
    else:
        edit_difference = source_edit.mean(0) - base_edit.mean(0)
    activations[edit_start:edit_stop] += project(edit_difference)
    if position == "all":
        activations[:edit_start] += project(source[:edit_start] - base[:edit_start])
        suffix_difference = source[-suffix_length:] - base[-suffix_length:]
        activations[edit_stop : len(base)] += project(suffix_difference)
    return activations


@pytest.mark.slow
@pytest.mark.parametrize("position", ["last", "span", "all"])
@pytest.mark.parametrize("model_type", ["gpt2", "llama", "bloom", "mistral", "bert"])
def test_every_swap_equals_the_reference(model_type, position):
    """With answers of several tokens, texts of unequal length, and all layers in one run."""
    is_classifier = model_type == "bert"
    tokenizer = build_tokenizer(model_type)
    cases = [
        (Swap(cc.Site(1), RANDOM_BASIS[None]), project_on_basis),
        (Swap(cc.Site(0), RANDOM_BASIS[None], use_complement=True), project_on_complement),
        (Swap(cc.Site(-1)), keep_full_difference),
        (Swap(cc.Site(2)), keep_full_difference),
    ]
    if is_classifier:
        model = build_model(model_type, head="AutoModelForSequenceClassification")
        behaviour = {"label": "LABEL_1"}
    else:
        model = build_model(model_type)
        behaviour = {"negative_answer": " is", "positive_answer": " we left here"}
        cases.append((Swap(cc.Site("last"), RANDOM_BASIS[None]), project_on_basis))
    sides = (UNEQUAL_NEGATIVE, UNEQUAL_POSITIVE)
    task = cc.InterchangeTask(model, *sides, tokenizer=tokenizer, position=position, **behaviour)
    actual = task.run([swap for swap, _ in cases])
    negative_answer_ids = tokenizer.encode("is", add_special_tokens=False)
    positive_answer_ids = tokenizer.encode("we left here", add_special_tokens=False)

    def compute_metric(token_ids, layer, transform=None):
        if is_classifier:
            return run_with_layer_hook(model, token_ids, layer, transform).logits.diff().item()
        score_answer = partial(
            compute_answer_log_probability, model, token_ids, layer=layer, transform=transform
        )
        return score_answer(positive_answer_ids) - score_answer(negative_answer_ids)

    for side, pair_index in product((0, 1), range(len(task))):
        base_ids = tokenizer.encode(sides[side][pair_index])
        source_ids = tokenizer.encode(sides[1 - side][pair_index])
        expected = [compute_metric(base_ids, 0)]
        for swap, project in cases:
            layer = swap.site.layer
            transform = partial(
                apply_reference_swap,
                position=position,
                base=run_with_layer_hook(model, base_ids, layer).activations,
                source=run_with_layer_hook(model, source_ids, layer).activations,
                project=project,
                end_token_count=0 if model_type in ("gpt2", "llama") else 1,
            )
            expected.append(compute_metric(base_ids, layer, transform))
        np.testing.assert_allclose(actual[:, side, pair_index], expected, atol=1e-4)
    if model_type in ("gpt2", "llama", "bloom"):
        assert bool(task.network.max_tree_length) == (model_type != "bloom")


def register_gpt2_site_hook(model, site, transform):
    """Replace the activations of the site's whole component with `transform` of them."""
    block = model.transformer.h[site.layer]
    if site.component == "attention_heads":
        return block.attn.c_proj.register_forward_pre_hook(
            lambda _module, arguments: transform(arguments[0].clone())
        )
    modules = {"attention": block.attn.c_proj, "mlp": block.mlp, "residual_stream": block}
    return modules[site.component].register_forward_hook(
        lambda _module, _arguments, output: transform(output.clone())
    )


@torch.no_grad()
def run_gpt2_with_site_hooks(model, token_ids, sites, transform):
    """Return the last token's logits, with `transform(site, activations)` at each of `sites`."""
    handles = [register_gpt2_site_hook(model, site, partial(transform, site)) for site in sites]
    logits = model(torch.tensor([token_ids])).logits[0, -1]
    for handle in handles:
        handle.remove()
    return logits


@pytest.mark.parametrize(
    ("position", "token_index"), [("word", 1), ("quite", 2), (-2, -2), ("last", -1)]
)
def test_swaps_at_several_sites_equal_the_reference(position, token_index):
    model = build_model("gpt2")
    tokenizer = build_tokenizer("gpt2")
    task = build_tiny_task(model, position=position, template=TEMPLATE)
    swaps = [
        Swap(cc.Site(0, "attention_heads", 1)),
        Swap(cc.Site(1, "attention")),
        Swap(cc.Site(1, "mlp"), RANDOM_BASIS[None]),
        Swap(cc.Site(1), RANDOM_BASIS[None]),
    ]
    sites = [swap.site for swap in swaps]
    head_by_column = torch.arange(32) // (32 // model.config.n_head)
    head_projector = torch.diag((head_by_column == 1).float())
    basis_projector = torch.tensor(RANDOM_BASIS @ RANDOM_BASIS.T).float()
    projectors = [head_projector, torch.eye(32), basis_projector, basis_projector]
    projector_by_site = dict(zip(sites, projectors, strict=True))
    actual = task.run([*swaps, combine_swaps(reversed(swaps))])[1:, 0]
    sites_by_run = [[site] for site in sites] + [sites]
    answer_ids = tokenizer.convert_tokens_to_ids(["is", "are"])
    source_activations = {}

    def record_source(site, activations):
        source_activations[site] = activations
        return activations

    def swap_in_source(site, activations):
        difference = (source_activations[site] - activations)[:, token_index]
        activations[:, token_index] += difference @ projector_by_site[site]
        return activations

    for pair_index in range(4):
        base_ids = tokenizer.encode(NEGATIVE[pair_index])
        source_ids = tokenizer.encode(POSITIVE[pair_index])
        run_gpt2_with_site_hooks(model, source_ids, sites, record_source)
        for run_sites, value in zip(sites_by_run, actual[:, pair_index], strict=True):
            logits = run_gpt2_with_site_hooks(model, base_ids, run_sites, swap_in_source)
            assert value == pytest.approx(logits[answer_ids].diff().item(), abs=1e-5)


def test_overlapping_sites_are_refused():
    sites = [cc.Site(0, "attention_heads"), cc.Site(0, "attention_heads", 1)]
    with pytest.raises(cc.InputError, match="must not overlap"):
        cc.swap_sites(build_tiny_task(), sites)
