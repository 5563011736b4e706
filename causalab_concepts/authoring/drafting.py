"""First drafts of pairs, written by an instruction-tuned model."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from causalab_concepts.errors import InputError

DEFAULT_DRAFTING_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
REWRITE_PROMPT = (
    "Rewrite the quoted text to be {change}. Change as few words as you can, and reply with the "
    'new text only.\n\n"{text}"'
)


def draft_pairs(
    texts: Iterable[str],
    change: str,
    model: Any = DEFAULT_DRAFTING_MODEL,
    tokenizer: Any = None,
    *,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return each text as the negative side, beside a rewrite that is `change`: "more polite".

    Args:
        texts: The originals.
        change: What the rewrite should be, in a few words.
        model: An instruction-tuned model. The default needs about 7 GB of memory.
        tokenizer: For a loaded model that has no name.
        chat_template_kwargs: As for `Encoder`. Reasoning is off unless they set it.

    Returns:
        A row for each text: `negative`, `positive`, the model as `origin`, and whether the draft
        was `cut_off`. Drafts can change the meaning, so read each.

    Examples:
        >>> small = "HuggingFaceTB/SmolLM2-135M-Instruct"
        >>> cc.draft_pairs(["Send it."], "more polite", small).origin[0]
        'model-written by HuggingFaceTB/SmolLM2-135M-Instruct'
    """
    from causalab_concepts.models.chat import remove_reasoning
    from causalab_concepts.models.generation.greedy import (
        estimate_rewrite_token_limit,
        generate_continuations,
    )
    from causalab_concepts.models.model_wrapper import ModelWrapper
    from causalab_concepts.models.tokenization import validate_texts

    originals = validate_texts(texts)
    if not originals:
        raise InputError("`texts` is empty, so there are no texts to rewrite.")
    network = ModelWrapper.from_model(model, tokenizer, with_head=True)
    prompts = [REWRITE_PROMPT.format(change=change, text=text) for text in originals]
    token_limit = estimate_rewrite_token_limit(network, originals)
    drafts = generate_continuations(network, prompts, True, token_limit, chat_template_kwargs)
    return pd.DataFrame(
        {
            "negative": originals,
            "positive": [remove_reasoning(draft.text).strip().strip('"') for draft in drafts],
            "origin": f"model-written by {network.name}",
            "cut_off": [not draft.finished for draft in drafts],
        }
    )
