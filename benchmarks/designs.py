"""Synthetic control, matching, transport and difference-in-differences against peer libraries.

Usage, with the `bench` extra: python benchmarks/designs.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import ot
import pandas as pd
import statsmodels.formula.api as smf
from causalinference import CausalModel
from pysyncon import Synth
from timing import print_comparison_row, time_functions

import causalab_concepts as cc


def estimate_att_with_pysyncon(panel):
    """Return the ATT of one fit with equal weights on the years; ours adds 38 placebo fits."""
    sales = panel.pivot(index="Year", columns="State", values="PacksPerCapita")
    donors = sales.drop(columns="California")
    california = sales["California"]
    donors_before = donors.loc[:1988]
    california_before = california.loc[:1988]
    year_weights = sales.loc[:1988].var(axis=1).to_numpy()  # undoes pysyncon's scaling of each year
    model = Synth()
    model.fit(
        X0=donors_before,
        X1=california_before,
        Z0=donors_before,
        Z1=california_before,
        custom_V=year_weights,
    )
    return model.att(range(1989, 2001), donors, california)["att"]


def estimate_att_with_statsmodels(panel):
    """Return the treatment coefficient of a two-way fixed-effects regression."""
    return smf.ols("PacksPerCapita ~ treated + C(State) + C(Year)", panel).fit().params["treated"]


def estimate_att_with_causalinference(outcome, treated, covariates):
    """Return the bias-adjusted ATT of matching on four nearest neighbours."""
    model = CausalModel(outcome, treated, covariates.to_numpy(float))
    model.est_via_matching(matches=4, bias_adj=True)
    return model.estimates["matching"]["att"]


def estimate_att_with_pot(outcome, treated, covariates):
    """Return the ATT of the same transport plan from POT, with no bias correction or SE."""
    standardized = ((covariates - covariates.mean()) / covariates.std()).to_numpy()
    cost = ot.dist(standardized[treated == 1], standardized[treated == 0])
    treated_count, control_count = cost.shape
    # A last source with zero cost supplies the capacity that the treated units leave unused.
    supply = np.r_[np.ones(treated_count), 2 * control_count - treated_count]
    capacity = np.full(control_count, 2.0)
    padded_cost = np.vstack([cost, np.zeros(control_count)])
    plan = ot.emd(supply, capacity, padded_cost, 10**8)[:-1]
    return outcome[treated == 1].mean() - plan.sum(axis=0) @ outcome[treated == 0] / treated_count


def benchmark_estimator(workload, peer_name, fit_ours, fit_peer, show_se=False):
    """Print the times and the ATTs of our estimator and of the peer's."""
    timings = time_functions(ours=fit_ours, peer=fit_peer)
    result = timings.results["ours"]
    note = f"{result.att:.2f}"
    if show_se:
        note += f" (SE {result.effect.se:.0f})"
    note += f" and {timings.results['peer']:.2f}"
    print_comparison_row(
        workload, peer_name, timings.seconds["ours"], timings.seconds["peer"], note
    )


def benchmark_panel_designs(data_directory):
    panel = pd.read_csv(data_directory / "prop99" / "california_prop99.csv", sep=";")
    arguments = (panel, "State", "Year", "PacksPerCapita", "California", 1989)
    benchmark_estimator(
        "Prop 99, synthetic control",
        "pysyncon",
        lambda: cc.synthetic_control(*arguments),
        lambda: estimate_att_with_pysyncon(panel),
    )
    benchmark_estimator(
        "Prop 99, difference in differences",
        "statsmodels",
        lambda: cc.difference_in_differences(*arguments),
        lambda: estimate_att_with_statsmodels(panel),
    )


def benchmark_matching_designs(data_directory):
    experiment = pd.read_csv(data_directory / "lalonde" / "nsw.csv")
    survey = pd.read_csv(data_directory / "lalonde" / "cps.csv")
    units = pd.concat([experiment[experiment["treat"] == 1], survey])
    outcome = units["re78"].to_numpy()
    treated = units["treat"].to_numpy()
    covariates = units.loc[:, "age":"re75"]
    benchmark_estimator(
        "LaLonde, matching",
        "causalinference",
        lambda: cc.matching(outcome, treated, covariates),
        lambda: estimate_att_with_causalinference(outcome, treated, covariates),
        show_se=True,
    )
    benchmark_estimator(
        "LaLonde, transport",
        "pot",
        lambda: cc.transport(outcome, treated, covariates),
        lambda: estimate_att_with_pot(outcome, treated, covariates),
        show_se=True,
    )


if __name__ == "__main__":
    benchmark_panel_designs(Path(sys.argv[1]))
    benchmark_matching_designs(Path(sys.argv[1]))
