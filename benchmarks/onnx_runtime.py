"""Encoding against ONNX Runtime in float32, with that runtime tuned.

Each model is exported and put through the runtime's transformer optimiser. Texts are sorted by
token count, and the peer gets the better of two batch sizes. Both times include tokenising.
Usage, with the `bench` extra: python benchmarks/onnx_runtime.py DATA_FOLDER
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
import transformers
from onnxruntime.transformers.optimizer import optimize_model
from timing import print_comparison_row, time_functions

import causalab_concepts as cc
from causalab_concepts.models.kernels import has_native_bfloat16

INPUT_NAMES = ["input_ids", "attention_mask"]


class HiddenStateModel(torch.nn.Module):
    """An exportable model that returns only the last hidden state."""

    def __init__(self, model_name):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(model_name, attn_implementation="eager")

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def create_optimized_session(model_name, onnx_path):
    model = HiddenStateModel(model_name).eval()
    example_ids = torch.tensor([[5, 6, 7], [5, 6, 1]])
    example_mask = torch.tensor([[1, 1, 1], [1, 1, 0]])
    torch.onnx.export(
        model,
        (example_ids, example_mask),
        onnx_path,
        input_names=INPUT_NAMES,
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in INPUT_NAMES},
        dynamo=False,
    )
    config = model.model.config
    fused = optimize_model(str(onnx_path), "bert", config.num_attention_heads, config.hidden_size)
    fused.save_model_to_file(str(onnx_path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(onnx_path, options)


def encode_with_onnx_runtime(session, tokenizer, max_length, texts, tokens_per_batch):
    """Return the (n, d) mean-pooled last hidden states of `texts`."""
    token_ids = tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]
    longest_first = np.argsort([-len(ids) for ids in token_ids])
    pooled = []
    while len(pooled) < len(texts):
        remaining_indices = longest_first[len(pooled) :]
        padded_length = len(token_ids[remaining_indices[0]])
        batch_size = max(tokens_per_batch // padded_length, 1)
        batch_ids = [token_ids[index] for index in remaining_indices[:batch_size]]
        batch = dict(tokenizer.pad({"input_ids": batch_ids}, return_tensors="np"))
        hidden_states = session.run(None, batch)[0]
        mask = batch["attention_mask"].astype(np.float32)
        pooled.extend((mask[:, None] @ hidden_states)[:, 0] / mask.sum(axis=1, keepdims=True))
    return np.array(pooled)[np.argsort(longest_first)]


def load_corpora(data_directory):
    """Return the texts of each workload: one side of every pair, and then the other side."""
    pairs = pd.read_csv(data_directory / "cebab" / "pairs_service.csv").drop_duplicates("negative")
    pairs = pairs[~pairs["positive"].isin(pairs["negative"])].drop_duplicates("positive")
    pairs = pairs.sample(150, random_state=0)
    long_texts = pd.read_csv(data_directory / "imdb_cad" / "dev_paired.tsv", sep="\t")["Text"][:32]
    return {
        "16 short texts": [*pairs["negative"][:8], *pairs["positive"][:8]],
        "300 short texts": [*pairs["negative"], *pairs["positive"]],
        "32 long texts": [*long_texts[::2], *long_texts[1::2]],
    }


def compute_pair_differences(activations):
    """Return the second half of the rows of `activations` minus the first half."""
    pair_count = len(activations) // 2
    return activations[-pair_count:] - activations[:pair_count]


def benchmark_model(short_name, corpora, onnx_path):
    model_name = f"sentence-transformers/{short_name}"
    session = create_optimized_session(model_name, onnx_path)
    precisions = ["float32"]
    if has_native_bfloat16(torch.device("cpu")):
        precisions.append("bfloat16")
    options = {"device": "cpu", "progress": False, "check_precision": False}
    encoders = {
        precision: cc.Encoder(model_name, precision=precision, **options)
        for precision in precisions
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    max_length = encoders["float32"].tokenizer.token_limit
    encode_with_peer = partial(encode_with_onnx_runtime, session, tokenizer, max_length)
    for workload, texts in corpora.items():
        functions = {name: partial(encoder.read, texts) for name, encoder in encoders.items()}
        functions["small_batches"] = partial(encode_with_peer, texts, tokens_per_batch=512)
        functions["large_batches"] = partial(encode_with_peer, texts, tokens_per_batch=2048)
        timings = time_functions(**functions)
        peer_seconds = min(timings.seconds["small_batches"], timings.seconds["large_batches"])
        expected = timings.results["small_batches"]
        expected_norm = np.linalg.norm(compute_pair_differences(expected))
        for precision in precisions:
            activations = np.asarray(timings.results[precision][0])
            error_norm = np.linalg.norm(compute_pair_differences(activations - expected))
            print_comparison_row(
                f"{short_name}, {workload}, {precision}",
                "ONNX Runtime",
                timings.seconds[precision],
                peer_seconds,
                f"differences are off by {error_norm / expected_norm:.2g}",
            )


def run_benchmarks(data_directory):
    corpora = load_corpora(data_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for short_name in ("all-MiniLM-L6-v2", "all-mpnet-base-v2"):
            benchmark_model(short_name, corpora, Path(temporary_directory) / "model.onnx")


if __name__ == "__main__":
    run_benchmarks(Path(sys.argv[1]))
