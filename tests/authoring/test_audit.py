"""The `pairs audit` command."""

import pandas as pd

from causalab_concepts.cli import main


def test_the_audit_finds_the_injected_problems_and_no_others(study):
    pairs_path = study.parent / "pairs.csv"
    pairs = pd.read_csv(pairs_path)[:58]
    pairs.loc[4] = pairs.loc[4].tolist()[::-1]
    pairs.loc[9] = pairs.loc[8]
    pairs.loc[20] = ["bad cat near the room", "good , we saw food today again"]
    pairs.to_csv(pairs_path, index=False)
    output_path = study.parent / "audit.csv"
    assert main(["pairs", "audit", str(study), "--out", str(output_path)]) == 0
    problem_by_row = pd.read_csv(output_path).set_index("row")["problem"].to_dict()
    assert problem_by_row == {6: "may be reversed", 11: "duplicate", 22: "not minimal"}
