"""Four aspects of restaurant reviews, against the effects that human edits have on the stars.

CEBaB (Abraham et al., 2022; CC BY 4.0) was written by diners, then edited and rated by crowd
workers. Usage: python examples/cebab.py DATA_FOLDER [OUTPUT_FOLDER] [key=value ...]
"""

import json
import sys
from pathlib import Path

import causalab_concepts as cc

cebab_directory = Path(sys.argv[1]) / "cebab"
output_directory = sys.argv[2] if len(sys.argv) > 2 else None
human_effects = json.loads((cebab_directory / "human_effects.json").read_text())
study = {
    "title": "What moves a restaurant's stars?",
    "concepts": {name: {"pairs": cebab_directory / f"pairs_{name}.csv"} for name in human_effects},
    "data": {"path": cebab_directory / "reviews.csv", "outcome": "stars", "cluster": "review_id"},
}
results = cc.run_study(study, out=output_directory, overrides=sys.argv[3:])

print(f"{results.source.model}, layer {results.source.layers}")
absolute_errors = []
for name, reference in human_effects.items():
    effect = results.effect[name].per_edit
    absolute_errors.append(abs(effect.estimate - reference["effect"]))
    print(f"{name:<9} {results.subspaces[name].verdict:<6} {effect}   human {reference['effect']}")
print(f"Mean absolute error: {sum(absolute_errors) / len(absolute_errors):.3f} stars")
