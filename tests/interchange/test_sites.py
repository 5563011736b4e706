"""Encoding, swapping and steering use the same activations, at every kind of site."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from reference_hooks import HookedRun
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.subspace.sae_compatibility import parse_hook_site

NEGATIVE = [f"{stem} bad" for stem in sample_sentences(20)]
POSITIVE = [f"{stem} good" for stem in sample_sentences(20)]


class SiteCase(NamedTuple):
    """A site, with the module and the columns that hold its activations."""

    model_type: str
    site: cc.Site
    module_name: str
    columns: slice = slice(None)


SITE_CASES = [
    SiteCase("gpt2", cc.Site(1, "mlp"), "h.1.mlp"),
    SiteCase("gpt2", cc.Site(0, "attention_heads"), "h.0.attn.c_proj"),
    SiteCase("llama", cc.Site(1, "attention_heads", 2), "layers.1.self_attn.o_proj", slice(16, 24)),
    SiteCase("llama", cc.Site(0, "mlp"), "layers.0.mlp"),
]


@torch.no_grad()
def run_with_site_hook(model, token_ids, case, replacement=None):
    """Return the last token's logits, and the site's activations before `replacement` is set."""
    module = model.base_model.get_submodule(case.module_name)
    recorded = []

    def record_and_replace(activations):
        recorded.append(activations[0, :, case.columns].clone())
        if replacement is not None:
            activations[0, :, case.columns] = replacement

    if case.site.component == "mlp":
        handle = module.register_forward_hook(
            lambda _module, _arguments, output: record_and_replace(output)
        )
    else:
        handle = module.register_forward_pre_hook(
            lambda _module, arguments: record_and_replace(arguments[0])
        )
    with handle:
        logits = model(torch.tensor([token_ids])).logits[0, -1]
    return HookedRun(logits, recorded[0])


@pytest.mark.parametrize("position", ["last", "all"])
@pytest.mark.parametrize("case", SITE_CASES, ids=lambda case: case.module_name)
def test_a_swap_equals_the_reference(case, position):
    model = build_model(case.model_type)
    tokenizer = build_tokenizer(case.model_type)
    task = cc.InterchangeTask(
        model, NEGATIVE, POSITIVE, " is", " are", tokenizer=tokenizer, position=position
    )
    clean_values, site_values, stream_values = task.run([Swap(case.site), Swap(cc.Site(1))])[:, 0]
    answer_ids = tokenizer.encode("is are", add_special_tokens=False)
    for base_text, source_text, value in zip(NEGATIVE, POSITIVE, site_values, strict=True):
        source = run_with_site_hook(model, tokenizer.encode(source_text), case)
        swapped = run_with_site_hook(model, tokenizer.encode(base_text), case, source.activations)
        assert value == pytest.approx(swapped.logits[answer_ids].diff().item(), abs=1e-4)
    assert np.abs(site_values - clean_values).max() > 0.01
    assert np.abs(site_values - stream_values).max() > 0.01


@pytest.mark.parametrize("case", SITE_CASES, ids=lambda case: case.module_name)
def test_a_steering_map_acts_at_the_site_where_it_was_fitted(case, tmp_path):
    model = build_model(case.model_type)
    tokenizer = build_tokenizer(case.model_type)
    site = case.site
    encoder = cc.Encoder(
        model, [site.layer], "last", tokenizer=tokenizer, component=site.component, head=site.head
    )
    token_ids = tokenizer.encode(NEGATIVE[0])
    clean = run_with_site_hook(model, token_ids, case)
    np.testing.assert_allclose(encoder.encode(NEGATIVE[:1])[0], clean.activations[-1], atol=1e-5)

    subspace = cc.fit_subspace(encoder.encode(NEGATIVE), encoder.encode(POSITIVE))
    map_path = cc.shift(subspace, 3, allow_rejected=True).save(tmp_path / "map")
    steering_map = cc.SteeringMap.load(map_path)
    shift = torch.tensor(3 * subspace.basis @ subspace.basis.T @ subspace.edit).float()
    shifted_activations = clean.activations.clone()
    shifted_activations[1:] += shift
    expected = run_with_site_hook(model, token_ids, case, shifted_activations).logits
    with cc.steer(model, steering_map), torch.no_grad():
        actual = model(torch.tensor([token_ids])).logits[0, -1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert (expected - clean.logits).abs().max() > 0.01

    task = cc.InterchangeTask(model, NEGATIVE, POSITIVE, " is", " are", tokenizer=tokenizer)
    assert cc.cross_validate(task, subspace).site == site


@pytest.mark.parametrize(
    ("hook_name", "head", "expected"),
    [
        ("blocks.0.hook_resid_pre", None, cc.Site(-1)),
        ("blocks.3.hook_mlp_out", None, cc.Site(3, "mlp")),
        ("model.layers.12", None, cc.Site(12)),
        ("blocks.2.attn.hook_z", 5, cc.Site(2, "attention_heads", 5)),
        ("blocks.2.hook_attn_out", None, cc.Site(2, "attention")),
    ],
)
def test_an_autoencoder_hook_name_maps_to_its_site(hook_name, head, expected):
    assert parse_hook_site(hook_name, head) == expected


def test_an_autoencoder_hook_name_without_a_site_is_refused():
    with pytest.raises(cc.InputError, match="cannot be read here"):
        parse_hook_site("blocks.2.hook_resid_mid", None)
