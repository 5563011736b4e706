"""The coordinates of each token in a subspace, which show where in a text the concept lies."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.errors import InputError
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.encoding.token_states import iterate_token_states
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.steering.results import TokenCoordinates
from causalab_concepts.subspace.result import Subspace

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

REPLACEMENT_CHARACTER = "\ufffd"  # What an incomplete UTF-8 sequence decodes to.


def token_coordinates(
    model: Any, subspace: Subspace, texts: Iterable[str], *, tokenizer: Any = None
) -> TokenCoordinates:
    """Each token's coordinates in a subspace. With mean pooling, their mean is the text's.

    Args:
        model: The model that `subspace` was fitted on.
        texts: The texts to encode.

    Returns:
        A result that a notebook draws over the texts. Its `table()` has a row for each token, with
        `z_1`, ..., and `edits`: its signed distance from the pairs' midpoint, in typical edits.

    Examples:
        >>> tokens = cc.token_coordinates(lm, praise, ["It was great, not awful"]).table()
        >>> edits = tokens.set_index("token")["edits"]
        >>> bool(edits[" great"] > edits[" awful"])
        True
    """
    network = ModelWrapper.from_model(model, tokenizer)
    source = _require_hidden_state_source(subspace)
    encoder = Encoder.like(source, network, pooling="mean", progress=False)
    inputs = encoder.tokenize(texts)
    coordinate_columns = [f"z_{axis + 1}" for axis in range(subspace.k)]

    tables_by_text = {}
    for text_index, activations_by_site in iterate_token_states(network, inputs, source.sites):
        tokens = inputs[text_index]
        coordinates = np.hstack(activations_by_site) @ subspace.basis
        token_strings = _decode_tokens_incrementally(network.tokenizer, tokens.ids)
        table = pd.DataFrame(coordinates, columns=coordinate_columns)
        table.insert(0, "token", token_strings[tokens.start : tokens.stop])
        if subspace.directed:
            typical_edit = subspace.typical_step()
            centered_coordinates = coordinates - subspace.midpoint() @ subspace.basis
            table["edits"] = centered_coordinates @ typical_edit / (typical_edit @ typical_edit)
        tables_by_text[text_index] = table
    rows = pd.concat(dict(sorted(tables_by_text.items())), names=["text", "position"])
    return TokenCoordinates(rows.reset_index())


def _require_hidden_state_source(subspace: Subspace) -> ModelIdentity:
    """Return the subspace's source. Raises `InputError` unless single tokens lie in its space."""
    source = subspace.source
    if source is None or source.pooling is None:
        problem = "it records no model and pooling"
    elif source.normalize:
        problem = "its activations were normalised"
    elif source.projected:
        problem = "its activations were projected after pooling"
    else:
        return source
    raise InputError(
        "`subspace` must be fitted on a model's own hidden states for tokens to have coordinates, "
        f"but {problem}."
    )


def _decode_tokens_incrementally(
    tokenizer: PreTrainedTokenizerBase, ids: tuple[int, ...]
) -> list[str]:
    """Return what each token adds to the decoded text.

    A character that spans several tokens is attributed to the last of them.
    """
    token_strings = []
    window_start = 0
    previous_text = ""
    for stop in range(1, len(ids) + 1):
        text = tokenizer.decode(ids[window_start:stop], clean_up_tokenization_spaces=False)
        if text.endswith(REPLACEMENT_CHARACTER):
            token_strings.append("")
            continue
        token_strings.append(text[len(previous_text) :])
        if all(token_strings[-2:]):  # This token starts a character, so it is context enough.
            window_start = stop - 1
        previous_text = tokenizer.decode(ids[window_start:stop], clean_up_tokenization_spaces=False)
    return token_strings
