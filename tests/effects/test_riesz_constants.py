"""The constants of the default estimator, and their table in the docs."""

import re
from dataclasses import FrozenInstanceError, fields
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from causalab_concepts.effects.estimator_constants import CONSTANTS

DOCS_PAGE = Path(__file__).parents[2] / "docs" / "estimator.md"
TABLE_ROW_PATTERN = re.compile(r"^\| `(\w+)` \| ([^|]+) \| (literature|numerical|tuned) \|", re.M)


def test_the_docs_give_the_value_and_origin_of_every_constant():
    documented = {}
    for name, cell, origin in TABLE_ROW_PATTERN.findall(DOCS_PAGE.read_text(encoding="utf-8")):
        values = [float(Fraction(value)) for value in cell.split(",")]
        documented[name] = (values, origin)

    expected = {}
    for constant in fields(CONSTANTS):
        values = np.ravel(getattr(CONSTANTS, constant.name)).tolist()
        expected[constant.name] = (values, constant.type.__origin__.__name__.lower())
    assert documented == expected


def test_the_constants_are_frozen():
    with pytest.raises(FrozenInstanceError):
        CONSTANTS.min_word_t = 0
