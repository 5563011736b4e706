"""Wording transfer: whether the subspace generalises to edits in other words."""

from dataclasses import replace

import numpy as np

from causalab_concepts.core.grouping import assign_folds, renumber_codes
from causalab_concepts.subspace.diagnostics.held_out import (
    HeldOutStatistics,
    compute_held_out_statistics,
)
from causalab_concepts.subspace.diagnostics.metrics import compute_sign_agreement
from causalab_concepts.subspace.diagnostics.record import WordingTransfer
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.independent_pairs import FOLD_COUNT, IndependentPairs
from causalab_concepts.subspace.random_streams import RandomStream, create_stream_rng
from causalab_concepts.subspace.wordings import EditWordings


def compute_wording_transfer(
    wordings: EditWordings,
    independent_pairs: IndependentPairs,
    fitter: BasisFitter,
    held_out: HeldOutStatistics,
    seed: int,
) -> WordingTransfer:
    """Return the sign agreement under cross-validation that holds out whole wordings.

    Where no wording occurs in two units, `held_out` already is such a cross-validation.
    """
    codes = renumber_codes(wordings.codes[independent_pairs.pairs.rows])
    wording_count = int(codes.max()) + 1
    if wordings.dominant_edit or wording_count == 1:
        return WordingTransfer(
            count=wording_count, only=wordings.dominant_edit, sign_agreement=None
        )
    wording_unit_combinations = np.unique(np.c_[codes, independent_pairs.units], axis=0)
    if len(wording_unit_combinations) > wording_count:
        folds = assign_folds(codes, FOLD_COUNT, create_stream_rng(seed, RandomStream.WORDING_FOLDS))
        pairs_by_wording = replace(independent_pairs, units=codes, folds=folds)
        held_out = compute_held_out_statistics(pairs_by_wording, fitter)
    sign_agreement = compute_sign_agreement(held_out.movement)
    return WordingTransfer(count=wording_count, only=None, sign_agreement=sign_agreement)
