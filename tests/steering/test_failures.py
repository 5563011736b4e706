import pandas as pd
import pytest

from causalab_concepts.steering.failures import FailureKind, is_repetitive, serialize_failure_kinds
from causalab_concepts.steering.results import DoseResponse


def test_repetition_is_detected():
    assert is_repetitive("so good so good so good so good so good")
    assert is_repetitive("!!!!!!!!!!!!")
    assert not is_repetitive("The food was good, and the staff were good too.")


def test_failure_kinds_have_their_documented_stored_values():
    assert serialize_failure_kinds([]) == ""
    assert serialize_failure_kinds(FailureKind) == (
        "empty; repetitive; cut off; unrelated; not fluent; unchanged; wrong direction"
    )


@pytest.mark.parametrize(
    ("failed", "expected_dose"),
    [("cut off", 1), ("unrelated", 1), ("unchanged", 2), ("cut off; unchanged", 1)],
)
def test_degenerate_rewrites_exceed_the_fluency_budget_despite_low_perplexity(
    failed, expected_dose
):
    texts = pd.DataFrame(
        {
            "dose": [0.0, 1.0, 2.0],
            "failed": ["", "", failed],
            "dose_realised": 0.0,
            "leakage": 0.0,
            "perplexity_ratio": [1, 1, 0.2],
        }
    )
    response = DoseResponse(texts, scores=[], fluency_budget=1.5, exploratory=False)
    assert response.strongest_dose() == expected_dose
