"""What narrows the gap between the model's effect and the human one, on two kinds of text.

CEBaB: mean absolute error against the human effects, over random two-thirds of the pairs.
IMDb: the error for a planted effect of 1, of the label that crowd workers gave, in an outcome that
length confounds; pairs and observations are different reviews.
Usage: python examples/human_gap.py DATA_FOLDER
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import causalab_concepts as cc

MODEL_NAME = "sentence-transformers/all-mpnet-base-v2"
LAYERS = list(range(3, 10))
IMDB_PAIR_COUNT = 200


@dataclass(frozen=True)
class Settings:
    """One variant of the pipeline, evaluated on `split_count` random subsets of the pairs."""

    method: str = "minimal_pair_pca"
    k: int = 1
    layer_count: int = 1
    normalize: bool = False
    whiten: bool = False
    pooling: str = "mean"
    learner: str = "ridge"
    split_count: int = 5


VARIANTS = {
    "default": Settings(),
    "mean_difference": Settings(method="mean_difference"),
    "k = 4": Settings(k=4),
    "three layers": Settings(layer_count=3),
    "three layers, mean_difference": Settings(layer_count=3, method="mean_difference"),
    "unit length": Settings(normalize=True),
    "whitened states": Settings(whiten=True),
    "first-token pooling": Settings(pooling="first"),
    "boosted nuisances (one split)": Settings(learner="gradient_boosting", split_count=1),
}


def map_pair_sides(function, pairs):
    """Return `pairs` with `function` applied to both sides of each concept."""
    return {name: [function(side) for side in sides] for name, sides in pairs.items()}


def subsample_pairs(pairs, rng):
    """Return about two-thirds of each concept's pairs."""
    subsample = {}
    for name, (negative, positive) in pairs.items():
        keep_mask = rng.random(len(negative)) < 2 / 3
        subsample[name] = [negative[keep_mask], positive[keep_mask]]
    return subsample


def rank_layers(pairs):
    """Return indices into `LAYERS`, by decreasing mean separation of the concepts."""
    subspaces = cc.fit_subspaces(pairs, 1, "minimal_pair_pca", layers="best", splits=2)
    separations = [list(by_layer.values()) for by_layer in subspaces.separation.values()]
    return np.argsort(-np.mean(separations, axis=0))


def select_layers(activations, layer_indices, normalize):
    """Return the concatenated activations at `layer_indices`, each of unit norm if `normalize`."""
    row_count = len(activations)
    selected = np.asarray(activations).reshape(row_count, len(LAYERS), -1)[:, layer_indices]
    if normalize:
        selected = selected / np.linalg.norm(selected, axis=2, keepdims=True)
    return selected.reshape(row_count, -1)


def compute_whitening_matrix(features):
    """Return a (d, d) whitening matrix, regularized by a tenth of the mean eigenvalue."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(features.T))
    return eigenvectors / np.sqrt(eigenvalues + 0.1 * eigenvalues.mean())


class EncodedCorpus:
    """Pairs and observations with known effects, encoded at `LAYERS` under each pooling."""

    def __init__(self, network, pairs, texts, outcome, true_effects, cluster=None):
        self.outcome = outcome
        self.true_effects = true_effects
        self.cluster = cluster
        self.pair_activations = {}
        self.observation_activations = {}
        for pooling in ("mean", "first"):
            encoder = cc.Encoder(network, LAYERS, pooling, max_length=512, progress=False)
            self.pair_activations[pooling] = map_pair_sides(encoder.encode, pairs)
            self.observation_activations[pooling] = encoder.encode(texts)

    def estimate_effects(self, settings, seed):
        pairs = self.pair_activations[settings.pooling]
        pairs = subsample_pairs(pairs, np.random.default_rng(seed))
        layer_indices = rank_layers(pairs)[: settings.layer_count]

        def extract_features(activations):
            return select_layers(activations, layer_indices, settings.normalize)

        features = extract_features(self.observation_activations[settings.pooling])
        if settings.whiten:
            transform = compute_whitening_matrix(features)
        else:
            transform = np.eye(features.shape[1])
        pairs = map_pair_sides(lambda side: extract_features(side) @ transform, pairs)
        return cc.estimate_effect(
            self.outcome,
            features @ transform,
            cc.fit_subspaces(pairs, settings.k, settings.method, splits=2),
            cluster=self.cluster,
            learner=settings.learner,
            allow_rejected=True,
            min_overlap=0,
            seed=seed,
        )

    def format_error_and_overlap(self, settings):
        """Return two table cells: the mean absolute error and the mean overlap."""
        absolute_errors = []
        overlaps = []
        for seed in range(settings.split_count):
            effects = self.estimate_effects(settings, seed)
            overlaps.append(effects.overlap)
            for name, true_effect in self.true_effects.items():
                absolute_errors.append(abs(effects[name].per_edit.estimate - true_effect))
        return f"{np.mean(absolute_errors):.3f} | {np.mean(overlaps):.0%}"


def load_cebab(network, data_directory):
    cebab_directory = data_directory / "cebab"
    reviews = pd.read_csv(cebab_directory / "reviews.csv")
    human_effects = json.loads((cebab_directory / "human_effects.json").read_text())
    pairs = {}
    true_effects = {}
    for name, reference in human_effects.items():
        table = pd.read_csv(cebab_directory / f"pairs_{name}.csv")
        pairs[name] = (table["negative"], table["positive"])
        true_effects[name] = reference["effect"]
    return EncodedCorpus(
        network, pairs, reviews["text"], reviews["stars"], true_effects, reviews["review_id"]
    )


def load_imdb(network, data_directory):
    reviews = pd.read_csv(data_directory / "imdb_cad" / "train_paired.tsv", sep="\t")
    table = reviews.pivot_table("Text", "batch_id", "Sentiment", "first").dropna()
    shortest_ids = table["Negative"].str.len().sort_values(kind="stable").index[:700]
    table = table.loc[shortest_ids].sample(frac=1, random_state=0)
    training = table.iloc[:IMDB_PAIR_COUNT]
    held_out = table.iloc[IMDB_PAIR_COUNT:]
    rng = np.random.default_rng(0)
    log_length = np.log(held_out["Negative"].str.len().to_numpy())
    confounder = (log_length - log_length.mean()) / log_length.std()
    is_positive = confounder + rng.logistic(size=len(held_out)) > 0
    texts = np.where(is_positive, held_out["Positive"], held_out["Negative"])
    outcome = is_positive + 0.3 * confounder + 0.1 * rng.normal(size=len(held_out))
    pairs = {"mood": (training["Negative"], training["Positive"])}
    return EncodedCorpus(network, pairs, texts, outcome, {"mood": 1})


if __name__ == "__main__":
    network = cc.Encoder(MODEL_NAME).network
    cebab = load_cebab(network, Path(sys.argv[1]))
    imdb = load_imdb(network, Path(sys.argv[1]))
    print("| Setting | CEBaB error | Overlap | IMDb error | Overlap |")
    for name, settings in VARIANTS.items():
        cebab_cells = cebab.format_error_and_overlap(settings)
        imdb_cells = imdb.format_error_and_overlap(settings)
        print(f"| {name} | {cebab_cells} | {imdb_cells} |", flush=True)
