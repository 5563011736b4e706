"""A study key that the other settings would make ineffective is refused by name."""

import pytest
from front_ends import apply_overrides
from setting_cases import (
    ANSWERS,
    MINIMAL_STUDY,
    STEERING,
    WITH_DATA,
    WITH_EMBEDDINGS,
    WITH_MANIFOLD,
    WITH_PATH,
)

import causalab_concepts as cc

pytestmark = pytest.mark.usefixtures("fronts")


@pytest.mark.parametrize(
    ("base", "key", "value"),
    [
        ({}, "effect.folds", 3),
        ({}, "model.workers", 3),
        ({}, "model.chat_template_kwargs", {"enable_thinking": True}),
        ({"model.chat_template": True}, "model.prompt", "we saw "),
        ({}, "model.check_precision", False),
        ({"model.remote": "local"}, "model.precision", "float16"),
        ({}, "concepts.a.side", "half"),
        ({}, "concepts.a.span", "word"),
        ({}, "concepts.a.context", "half"),
        ({"interchange": ANSWERS}, "interchange.method_options", {"das": {}}),
        ({"steering": STEERING}, "steering.instruction", "again {text}"),
        (WITH_PATH, "steering.map", "lineas"),
        (WITH_MANIFOLD | WITH_DATA | {"manifold": {}}, "manifold.prompts", 2),
        (WITH_MANIFOLD | WITH_DATA, "data.subgroup", "half"),
        (WITH_DATA | {"effect.learner": "lasso"}, "effect.penalty", 1),
        (WITH_EMBEDDINGS, "subspace.pooling", "last"),
        ({}, "concepts.a.scale", "binary"),
        (WITH_DATA | {"effect.learner": "ridge"}, "concepts.a.scale", "binary"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(base, key, value):
    with pytest.raises(cc.InputError, match=f"{key.rpartition('.')[2]}`"):
        cc.run_study(apply_overrides(MINIMAL_STUDY, base | {key: value}))
