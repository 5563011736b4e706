"""Every head of gpt2 on the indirect-object task, against an nnsight loop and PyTorch hooks.

The loop reads its sources once, and computes one row of logits. The prompts are model-written,
after Wang et al. (2023), whose name movers are 9.9, 9.6 and 10.0, and negative ones 10.7 and 11.10.
Only the indirect object's name differs in a pair, so the heads that carry it should stand out.
Usage: python benchmarks/heads.py
"""

import numpy as np
import torch
from nnsight import NNsight
from timing import print_comparison_row, time_functions
from transformers import AutoModelForCausalLM, AutoTokenizer

import causalab_concepts as cc
from causalab_concepts.models.loading import select_default_device

MODEL_NAME = "openai-community/gpt2"
LAYER_COUNT = 12
HEAD_COUNT = 12
HEAD_SIZE = 64
DEVICE = select_default_device()
TEMPLATE = "When {} and Mark went to the store, Mark gave a drink to"
NEGATIVE_NAMES = ["Mary", "John", "Tom", "Anna", "Paul", "Kate"]
POSITIVE_NAMES = NEGATIVE_NAMES[1:] + NEGATIVE_NAMES[:1]
PAIR_COUNT = len(NEGATIVE_NAMES)

torch.set_grad_enabled(False)
model = AutoModelForCausalLM.from_pretrained(MODEL_NAME).to(DEVICE)
tokenizer = AutoTokenizer.from_pretrained(MODEL_NAME)
network = cc.Scorer(MODEL_NAME).network
traced_model = NNsight(model)

negative_prompts = [TEMPLATE.format(name) for name in NEGATIVE_NAMES]
positive_prompts = [TEMPLATE.format(name) for name in POSITIVE_NAMES]
negative_answers = [f" {name}" for name in NEGATIVE_NAMES]
positive_answers = [f" {name}" for name in POSITIVE_NAMES]
input_ids = tokenizer(negative_prompts + positive_prompts, return_tensors="pt")["input_ids"]
input_ids = input_ids.to(DEVICE)
negative_answer_ids = [tokenizer.encode(answer)[0] for answer in negative_answers]
positive_answer_ids = [tokenizer.encode(answer)[0] for answer in positive_answers]
answer_ids = torch.tensor([negative_answer_ids, positive_answer_ids], device=DEVICE).T.repeat(2, 1)
# The sign of the change in the logit difference that moves each prompt to its partner's answer.
expected_signs = torch.tensor([1.0, -1.0], device=DEVICE).repeat_interleave(PAIR_COUNT)


def compute_logit_differences(logits):
    """Return each prompt's logit of the positive answer minus that of the negative answer."""
    return logits[:, -1].gather(1, answer_ids).diff()[:, 0]


def get_head_slice(head):
    return slice(head * HEAD_SIZE, (head + 1) * HEAD_SIZE)


def sweep_heads_with_nnsight():
    """Return the (144,) mean effects of patching each head, ordered by layer and then by head."""
    sources = []
    differences = []
    with traced_model.trace(input_ids, logits_to_keep=1):
        for block in traced_model.transformer.h:
            sources.append(block.attn.c_proj.input[:, -1].roll(PAIR_COUNT, 0))
        differences.append(compute_logit_differences(traced_model.output.logits))
    for layer, head in np.ndindex(LAYER_COUNT, HEAD_COUNT):
        columns = get_head_slice(head)
        with traced_model.trace(input_ids, logits_to_keep=1):
            projection = traced_model.transformer.h[layer].attn.c_proj
            projection.input[:, -1, columns] = sources[layer][:, columns]
            differences.append(compute_logit_differences(traced_model.output.logits))
    clean, *patched = differences
    return ((torch.stack(patched) - clean) * expected_signs).mean(dim=1).cpu().numpy()


def patch_head_with_hook(layer, head):
    """Return the mean effect on the logit difference of patching one head."""

    def swap_head_outputs(_module, inputs):
        head_outputs = inputs[0][:, -1, get_head_slice(head)]
        head_outputs[:] = head_outputs.roll(PAIR_COUNT, 0)

    clean = compute_logit_differences(model(input_ids, logits_to_keep=1).logits)
    with model.transformer.h[layer].attn.c_proj.register_forward_pre_hook(swap_head_outputs):
        patched = compute_logit_differences(model(input_ids, logits_to_keep=1).logits)
    return float(((patched - clean) * expected_signs).mean())


def sweep_heads_with_interchange():
    task = cc.InterchangeTask(
        network, negative_prompts, positive_prompts, negative_answers, positive_answers
    )
    sweep = cc.interchange_sweep(task, method="full", component="attention_heads", head="each")
    return sweep.table()["log_odds_ratio"].to_numpy()


def run_benchmark():
    timings = time_functions(1, ours=sweep_heads_with_interchange, peer=sweep_heads_with_nnsight)
    effects = timings.results["ours"]
    ranking = np.argsort(-effects).tolist()
    extreme_effects = {
        divmod(index, HEAD_COUNT): effects[index] for index in ranking[:5] + ranking[-2:]
    }
    hook_error = max(
        abs(patch_head_with_hook(layer, head) - effect)
        for (layer, head), effect in extreme_effects.items()
    )
    nnsight_error = np.abs(effects - timings.results["peer"]).max()
    note = f"differs by {nnsight_error:.0e}; from hooks by {hook_error:.0e}"
    print_comparison_row(
        "144 heads, 6 pairs", "nnsight", timings.seconds["ours"], timings.seconds["peer"], note
    )
    print({site: round(float(effect), 2) for site, effect in extreme_effects.items()})


if __name__ == "__main__":
    run_benchmark()
