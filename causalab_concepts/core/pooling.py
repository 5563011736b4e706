"""The options for reducing a text's per-token hidden states to one activation vector."""

from typing import Literal

Pooling = Literal["mean", "last", "first", "span"]
# For a text over the model's maximum length: truncate it, or pool over its windows.
LongTextPolicy = Literal["cut", "pool"]

# The interchange positions that need no named region, with the pooling that reads their tokens.
POOLING_BY_POSITION: dict[int | str, Pooling] = {"last": "last", "all": "mean", "span": "span"}
