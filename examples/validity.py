"""Whether the default estimate and its interval are right on real texts with a planted truth.

Usage: python examples/validity.py DATA_FOLDER CACHE_FOLDER [DRAWS] [main | hard | CELL ...]
A cell is written as yelp,words,150,rare. See validity_designs.py for the designs.
"""

import sys
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed
from validity_designs import PlantedDesigns, read_corpus

import causalab_concepts as cc

MODEL_NAME = "sentence-transformers/all-mpnet-base-v2"
LAYER_COUNT = 12
LAYER_SELECTION_PAIR_COUNT = 150
CORPUS_NAMES = ("yelp", "gender", "imdb")
CELL_GROUPS = {
    "main": """
        yelp,words,150,common yelp,words,60,rare yelp,length,150,rare yelp,covariate,60,common
        gender,words,60,rare gender,length,150,common gender,nonlinear,60,common
        gender,covariate,150,rare imdb,words,150,common imdb,length,60,common
        imdb,nonlinear,150,rare imdb,covariate,150,common""",
    "hard": """
        yelp,nonlinear,150,common gender,state_square,150,common gender,word_sign,150,common
        gender,word_square,150,common gender,word_product,150,common gender,topic,150,common""",
}


@dataclass(frozen=True)
class Cell:
    """One condition of the simulation."""

    corpus_name: str
    confounder_name: str
    pair_count: int
    is_rare: bool


@dataclass(frozen=True)
class EncodedCorpus:
    """A corpus's designs, and the activations of its negative and then of its positive texts."""

    designs: PlantedDesigns
    activations: cc.Activations


@dataclass(frozen=True)
class Sample:
    """A fitted subspace, and observations with their treatment T and their outcome at τ = 0."""

    subspace: cc.Subspace
    activations: cc.Activations
    treated: np.ndarray
    null_outcome: np.ndarray
    covariates: pd.DataFrame | None

    def compute_outcome(self, true_effect):
        return self.null_outcome + true_effect * self.treated

    def estimate_planted_effect(self, true_effect, **options):
        """Return the `Effect` that is estimated from the outcome at τ = `true_effect`."""
        outcome = self.compute_outcome(true_effect)
        return cc.estimate_effect(
            outcome, self.activations, self.subspace, self.covariates, **options
        )


def parse_cell(cell):
    """Return the `Cell` of a string such as "yelp,words,150,rare"."""
    corpus_name, confounder_name, pair_count, prevalence = cell.split(",")
    return Cell(corpus_name, confounder_name, int(pair_count), prevalence == "rare")


def encode_corpus(data_directory, cache_directory, name):
    """Return the `EncodedCorpus` at the layer that the corpus's first 150 pairs select."""
    pairs = read_corpus(Path(data_directory), name)
    encoder = cc.Encoder(
        MODEL_NAME, list(range(LAYER_COUNT)), max_length=512, cache=cache_directory, progress=False
    )
    negative = encoder.read(pairs["negative"][:LAYER_SELECTION_PAIR_COUNT])[0]
    positive = encoder.read(pairs["positive"][:LAYER_SELECTION_PAIR_COUNT])[0]
    source = cc.fit_subspace(negative, positive, layers="best").source
    all_layers = encoder.read([*pairs["negative"], *pairs["positive"]])[0]
    values = np.array(all_layers.reshape(len(all_layers), LAYER_COUNT, -1)[:, source.layers[0]])
    activations = cc.Activations.from_array(values, source, all_layers.tokens, all_layers.texts)
    return EncodedCorpus(PlantedDesigns(pairs, values.reshape(2, len(pairs), -1)), activations)


def encode_corpora(data_directory, cache_directory, names=CORPUS_NAMES):
    """Return an `EncodedCorpus` for each distinct name in `names`."""
    unique_names = dict.fromkeys(names)
    return {name: encode_corpus(data_directory, cache_directory, name) for name in unique_names}


def draw_sample(corpus, cell, seed):
    """Return one `Sample` of `corpus` under the condition that the string `cell` names."""
    condition = parse_cell(cell)
    assignment = corpus.designs.draw_assignment(
        condition.confounder_name, condition.pair_count, condition.is_rare, seed
    )
    positive_offset = len(corpus.activations) // 2
    negative = corpus.activations[assignment.training_indices]
    positive = corpus.activations[assignment.training_indices + positive_offset]
    observed_indices = assignment.observation_indices + positive_offset * assignment.treated
    return Sample(
        subspace=cc.fit_subspace(negative, positive, seed=seed),
        activations=corpus.activations[observed_indices],
        treated=assignment.treated,
        null_outcome=assignment.null_outcome,
        covariates=assignment.covariates,
    )


def evaluate_sample(sample, true_effect):
    """Return the metrics of one fit, by the name of the column that aggregates them."""
    try:
        effect = sample.estimate_planted_effect(true_effect)["concept"]
    except cc.Refused:
        return {"refused": 1}
    per_edit = effect.per_edit
    binary = effect.measurement.binary
    return {
        "refused": 0,
        "mean": per_edit.estimate,
        "SD": per_edit.estimate,
        "covers": float(per_edit.ci_low <= true_effect <= per_edit.ci_high),
        "width": per_edit.ci_high - per_edit.ci_low,
        "binary": binary.estimate,
        "binary covers": float(binary.ci_low <= true_effect <= binary.ci_high),
    }


def evaluate_cell(corpus, cell, seeds):
    """Return a row of metrics for each seed, at τ = 0 and at τ = 1."""
    rows = []
    for seed in seeds:
        sample = draw_sample(corpus, cell, seed)
        for true_effect in (0, 1):
            rows.append({"cell": cell, "τ": true_effect} | evaluate_sample(sample, true_effect))
    return rows


def print_summary(table):
    metrics = table.columns.drop(["cell", "τ"])
    aggregations = dict.fromkeys(metrics, "mean") | {"SD": "std"}
    print(table.groupby(["τ", "cell"]).agg(aggregations).round(3).to_string())
    pair_counts = table["cell"].str.split(",").str[2]
    print(table.groupby(["τ", pair_counts])["width"].mean().round(3))
    print(table.groupby("τ")[["covers", "binary covers"]].mean().round(3))


if __name__ == "__main__":
    draw_count = int(sys.argv[3]) if len(sys.argv) > 3 else 50
    cells = []
    for name in sys.argv[4:] or ["main"]:
        cells += CELL_GROUPS.get(name, name).split()
    corpus_names = [parse_cell(cell).corpus_name for cell in cells]
    corpora = encode_corpora(sys.argv[1], sys.argv[2], corpus_names)
    seed_batches = np.array_split(1000 + np.arange(draw_count), 2)
    jobs = []
    for cell, corpus_name in zip(cells, corpus_names, strict=True):
        for seeds in seed_batches:
            jobs.append(delayed(evaluate_cell)(corpora[corpus_name], cell, seeds))
    row_batches = Parallel(-1, max_nbytes=None)(jobs)
    print_summary(pd.DataFrame(chain.from_iterable(row_batches)))
