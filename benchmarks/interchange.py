"""Interchange at gpt2 block 6, in both directions, against pyvene and an nnsight loop.

The peers get length-sorted batches and one row of logits. They read their sources once, in a pass
that stops at that block.
Usage, with pyvene installed: python benchmarks/interchange.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyvene
import torch
from nnsight import NNsight
from timing import print_comparison_row, time_functions
from transformers import AutoModelForCausalLM, AutoTokenizer

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.models.loading import select_default_device

MODEL_NAME = "openai-community/gpt2"
HIDDEN_SIZE = 768
LAYER = 6
DEVICE = select_default_device()
BATCH_SIZE = 16 if DEVICE == "cpu" else 256
NOUNS = (
    "dog cat author pilot doctor farmer teacher student lawyer singer king boy girl bird key road"
)

torch.set_grad_enabled(False)
tokenizer = AutoTokenizer.from_pretrained(
    MODEL_NAME, pad_token="<|endoftext|>", padding_side="left"
)
BAD_TOKEN_ID, GOOD_TOKEN_ID = tokenizer.encode(" bad good")
pyvene_model = AutoModelForCausalLM.from_pretrained(MODEL_NAME).to(DEVICE)
nnsight_model = AutoModelForCausalLM.from_pretrained(MODEL_NAME).to(DEVICE)
traced_model = NNsight(nnsight_model)
intervention = pyvene.LowRankRotatedSpaceIntervention(embed_dim=HIDDEN_SIZE, low_rank_dimension=1)
intervenable_model = pyvene.IntervenableModel(
    {"layer": LAYER, "component": "block_output", "intervention": intervention}, pyvene_model
)
intervenable_model.set_device(DEVICE)
network = cc.Scorer(MODEL_NAME).network


def build_model_inputs(texts):
    inputs = dict(tokenizer(texts, padding=True, return_tensors="pt").to(DEVICE))
    position_ids = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
    return inputs | {"position_ids": position_ids, "logits_to_keep": 1, "use_cache": False}


def read_last_token_activations(inputs):
    saved = []
    with traced_model.trace(**inputs) as tracer:
        saved.append(traced_model.transformer.h[LAYER].output[:, -1])
        tracer.stop()
    return saved[0]


def patch_with_nnsight(inputs, source, basis):
    """Return the logits with the last token's coordinates on `basis` taken from `source`."""
    saved = []
    with traced_model.trace(**inputs):
        hidden_states = traced_model.transformer.h[LAYER].output
        hidden_states[:, -1] += (source - hidden_states[:, -1]) @ basis @ basis.T
        saved.append(traced_model.output.logits)
    return saved[0]


def patch_with_pyvene(inputs, source, basis):
    """Return the same logits as `patch_with_nnsight`."""
    intervention.rotate_layer.weight = basis
    last_position = inputs["input_ids"].shape[1] - 1
    positions = [[[last_position]] * len(source)]
    _, patched_output = intervenable_model(
        inputs,
        source_representations=[source[:, None]],
        unit_locations={"sources->base": (None, positions)},
    )
    return patched_output.logits


def compute_logit_differences(patch, negative, positive, bases):
    """Return (bases, 2, pairs) logits of " good" minus " bad" under the function `patch`."""
    differences = np.empty((len(bases), 2, len(negative)))
    for start in range(0, len(negative), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        inputs = build_model_inputs(negative[batch] + positive[batch])
        source = read_last_token_activations(inputs).roll(len(negative[batch]), 0)
        for index, basis in enumerate(torch.tensor(bases, dtype=torch.float32, device=DEVICE)):
            logits = patch(inputs, source, basis)[:, -1]
            batch_differences = logits[:, GOOD_TOKEN_ID] - logits[:, BAD_TOKEN_ID]
            differences[index, :, batch] = batch_differences.view(2, -1).cpu()
    return differences


def compute_float64_reference(negative, positive, bases):
    def patch_in_float64(inputs, source, basis):
        return patch_with_nnsight(inputs, source, basis.double())

    nnsight_model.double()
    differences = compute_logit_differences(patch_in_float64, negative, positive, bases)
    nnsight_model.float()
    return differences


def benchmark_interchange(workload, negative, positive, basis_count):
    bases = np.linalg.qr(np.random.default_rng(0).normal(size=(basis_count, HIDDEN_SIZE, 1))).Q

    def run_interchange_task():
        task = cc.InterchangeTask(network, negative, positive, " bad", " good")
        return task.run([Swap(cc.Site(LAYER), basis[None]) for basis in bases])[1:]

    run_interchange_task()  # warm-up: the model's capability checks run once
    timings = time_functions(
        3,
        ours=run_interchange_task,
        pyvene=lambda: compute_logit_differences(patch_with_pyvene, negative, positive, bases),
        nnsight=lambda: compute_logit_differences(patch_with_nnsight, negative, positive, bases),
    )
    our_differences = timings.results["ours"]
    for peer_name in ("pyvene", "nnsight"):
        peer_differences = timings.results[peer_name]
        note = f"logit gaps differ by {np.abs(peer_differences - our_differences).max():.0e}"
        if basis_count == 1 and len(negative) == 16:
            reference = compute_float64_reference(negative, positive, bases)
            peer_error = np.abs(peer_differences - reference).max()
            our_error = np.abs(our_differences - reference).max()
            note += f"; from float64, the peer's by {peer_error:.0e} and ours by {our_error:.0e}"
        print_comparison_row(
            f"{workload}, {basis_count} condition(s)",
            peer_name,
            timings.seconds["ours"],
            timings.seconds[peer_name],
            note,
        )


def run_benchmarks(data_directory):
    reviews = pd.read_csv(data_directory / "cebab" / "pairs_food.csv").sample(256, random_state=0)
    reviews = reviews.sort_values("negative", key=lambda texts: texts.str.len())
    negative = [f"{text} Overall it was" for text in reviews["negative"]]
    positive = [f"{text} Overall it was" for text in reviews["positive"]]
    singular = [f"The {noun} near the car" for noun in NOUNS.split()]
    plural = [f"The {noun}s near the car" for noun in NOUNS.split()]
    for basis_count in (1, 20):
        benchmark_interchange("16 short pairs", singular, plural, basis_count)
    for basis_count in (1, 20):
        benchmark_interchange("8 review pairs", negative[80:88], positive[80:88], basis_count)
    if DEVICE != "cpu":
        benchmark_interchange("256 review pairs", negative, positive, 20)


if __name__ == "__main__":
    run_benchmarks(Path(sys.argv[1]))
