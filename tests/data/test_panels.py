"""The periods and values of a panel."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from data_tables import FIVE_POINTS, UNLISTED_NON_ANSWER

import causalab_concepts as cc


def estimate_difference_in_differences(periods, start):
    """Return the ATT of a panel in which unit "a" rises by 2 at the third of four `periods`."""
    frame = pd.DataFrame(
        {"unit": np.repeat(list("abc"), 4), "time": periods * 3, "y": [0, 0, 2, 2] + [0] * 8}
    )
    return cc.difference_in_differences(frame, "unit", "time", "y", "a", start).att


@pytest.mark.parametrize(
    ("periods", "start"),
    [
        (["11.2019", "12.2019", "01.2020", "02.2020"], "01.2020"),
        (["2019.5", "2019.75", "2020.0", "2020.25"], "2020"),
    ],
)
def test_unambiguous_periods_are_ordered(periods, start):
    assert estimate_difference_in_differences(periods, start) == 2


@pytest.mark.parametrize(
    ("periods", "start", "message"),
    [
        (["2020.8", "2020.9", "2020.10", "2020.11"], "2020.10", "year with its month"),
        (["Nov-19", "Dec-19", "Jan-20", "Feb-20"], "Jan-20", "no year in full"),
        (["01/02/03", "02/02/03", "03/02/03", "04/02/03"], "03/02/03", "no year in full"),
    ],
)
def test_ambiguous_periods_are_rejected(periods, start, message):
    with pytest.raises(cc.InputError, match=message):
        estimate_difference_in_differences(periods, start)


def test_a_panel_file_cannot_count_a_non_answer(tmp_path):
    frame = pd.DataFrame({"unit": np.repeat(list("abc"), 2), "time": [1, 2] * 3})
    path = tmp_path / "panel.sav"
    labels = {"y": FIVE_POINTS | {9: UNLISTED_NON_ANSWER}}
    pyreadstat.write_sav(frame.assign(y=[1, 5, 2, 9, 3, 4]), path, variable_value_labels=labels)
    with pytest.raises(cc.InputError, match="'ez dakit' in row 4"):
        cc.difference_in_differences(path, "unit", "time", "y", "a", 2)
    pyreadstat.write_sav(frame.assign(y=[1, 5, 2, 3, 3, 4]), path, variable_value_labels=labels)
    assert cc.difference_in_differences(path, "unit", "time", "y", "a", 2).att == pytest.approx(3)
