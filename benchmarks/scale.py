"""Time and peak memory of whole `run` commands on up to 1,000,000 texts of 768 dimensions.

The model is a random embedding layer, so the time is ours and not the model's.
It needs 10 GB of disk.
Usage: python benchmarks/scale.py [ROWS ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from timing import measure_command

CONCEPT_WORDS = np.array(["bad", "good"])
FILLER_WORDS = np.array([f"w{index}" for index in range(5000)])
STUDY_YAML = """model: model
subspace: {layers: -1}
concepts: {praise: {pairs: pairs.csv}}
data: {path: data.csv, outcome: y}
"""


def write_random_model(model_directory):
    torch.manual_seed(0)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    vocabulary += CONCEPT_WORDS.tolist() + FILLER_WORDS.tolist()
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1)
    transformers.BertModel(config).save_pretrained(model_directory)
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(vocabulary)})
    tokenizer.save_pretrained(model_directory)


def draw_filler_texts(rng, text_count):
    return pd.Series(map(" ".join, rng.choice(FILLER_WORDS, (text_count, 11))))


def write_study(directory, row_count):
    """Write a model, 200 pairs and `row_count` observations whose true effect per edit is 1."""
    write_random_model(directory / "model")
    rng = np.random.default_rng(0)
    pair_suffixes = draw_filler_texts(rng, 200)
    pairs = {"negative": "bad " + pair_suffixes, "positive": "good " + pair_suffixes}
    pd.DataFrame(pairs).to_csv(directory / "pairs.csv", index=False)
    treated = rng.integers(2, size=row_count)
    texts = pd.Series(CONCEPT_WORDS[treated]) + " " + draw_filler_texts(rng, row_count)
    outcome = treated + rng.normal(size=row_count)
    pd.DataFrame({"text": texts, "y": outcome}).to_csv(directory / "data.csv", index=False)
    (directory / "study.yaml").write_text(STUDY_YAML)


def benchmark_study(directory, row_count):
    write_study(directory, row_count)
    usage = measure_command("run", directory / "study.yaml", "--out", directory / "out")
    peak_gigabytes = usage.peak_bytes / 1e9
    print(f"{row_count:,} texts: {usage.seconds:.0f} s, {peak_gigabytes:.2f} GB", flush=True)
    results = json.loads((directory / "out" / "results.json").read_text())
    print(f"  effect per edit: {results['effects']['praise']['per_edit']['estimate']:.3f}")


if __name__ == "__main__":
    row_counts = [int(argument) for argument in sys.argv[1:]] or [100_000, 1_000_000]
    for row_count in row_counts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmark_study(Path(temporary_directory), row_count)
