"""The two spreadsheets of docs/walk-survey.md, from CEBaB (Abraham et al., 2022; CC BY 4.0).

Diners wrote the reviews, and crowd workers edited and rated them. A third of the original reviews
give the pairs, and the others the observations.
Usage: python examples/cebab_tables.py CEBaB-v1.1.zip
"""

import sys
from zipfile import ZipFile

import numpy as np
import pandas as pd

with ZipFile(sys.argv[1]) as release, release.open("CEBaB-v1.1/train_inclusive.json") as file:
    table = pd.read_json(file, dtype=False)
table = table.rename(columns={"description": "text", "original_id": "review_id"})
votes = pd.DataFrame(table["review_label_distribution"].tolist()).fillna(0)
table["stars"] = votes @ votes.columns.astype(int) / votes.sum(axis=1)
table["food"] = table["food_aspect_majority"].str.lower()
table["food"] = table["food"].replace(["", "unknown", "no majority"], "neutral")

rng = np.random.default_rng(0)
review_ids = rng.permutation(table["review_id"].unique().tolist())
pair_review_ids = review_ids[: len(review_ids) // 3]

food_edits = table[table["is_original"] | (table["edit_type"] == "food")]
pairs = food_edits.pivot_table(["text", "stars"], "review_id", "food", "first")
pairs = pairs.loc[:, (slice(None), ["negative", "positive"])].dropna()
is_training_pair = pairs.index.isin(pair_review_ids)
pairs["text"][is_training_pair].to_csv("food.csv", index=False)

observations = table[~table["review_id"].isin(pair_review_ids)]
observations = observations.sample(frac=1, random_state=0).groupby("review_id").head(3)
observations[["text", "stars", "review_id"]].to_csv("reviews.csv", index=False)
observations[["text", "food"]].to_csv("crowd_labels.csv", index=False)

held_out_stars = pairs["stars"][~is_training_pair].astype(float)
human_effect = (held_out_stars["positive"] - held_out_stars["negative"]).mean()
print(f"In the other pairs, the edit adds {human_effect:.2f} stars.")
