"""Sood's politeness study: his 60 pairs, applied to the Stanford corpus of Wikipedia requests.

He reports 0.275 SD unadjusted and 0.202 SD (SE 0.020) by DML, with R²(Z | R) = 0.64. Crowd
workers rated the requests. Usage: python examples/politeness.py DATA_FOLDER
"""

import sys
from pathlib import Path

import pandas as pd

import causalab_concepts as cc

data_directory = Path(sys.argv[1])
requests = pd.read_csv(data_directory / "stanford_politeness" / "wikipedia.csv")
score = requests["Normalized Score"]
outcome = (score - score.mean()) / score.std()

encoder = cc.Encoder("sentence-transformers/all-MiniLM-L6-v2", normalize=True)
activations = encoder.encode(requests["Request"])
for name in ("politeness", "plurality"):  # plurality is a negative control
    pairs = pd.read_csv(data_directory / "sood_pairs" / f"{name}.csv")
    negative = encoder.encode(pairs["negative"])
    positive = encoder.encode(pairs["positive"])
    subspace = cc.fit_subspace(negative, positive, method="mean_difference")
    effect = cc.estimate_effect(outcome, activations, subspace, learner="ridge", repeats=5)
    per_sd = effect.per_sd
    print(
        f"{name} ({subspace.verdict}): unadjusted {effect.unadjusted.per_sd.estimate:.3f}, "
        f"DML {per_sd.estimate:.3f} (SE {per_sd.se_observations:.3f} from the observations, "
        f"{per_sd.se_pairs:.3f} from the pairs), R²(Z | R) {1 - effect.overlap:.2f}"
    )
