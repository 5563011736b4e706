"""The digests that name cache entries. Changing one invalidates every existing cache."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from causalab_concepts.data.spans import Span

# A text or a file path or, for span pooling, (text, start, stop). A key is the digest of its
# `repr`, so the last must stay a plain tuple.
InputItem = str | tuple[str, int, int]


def digest_bytes(content: bytes) -> bytes:
    """Return the 16-byte digest of `content`."""
    return hashlib.blake2b(content, digest_size=16).digest()


def digest_json(*values: Any) -> str:
    """Return a 32-digit hexadecimal digest of JSON `values`."""
    return digest_bytes(json.dumps(values).encode()).hex()


def build_input_items(texts: Sequence[str], spans: Sequence[Span] | None) -> list[InputItem]:
    """Return one item for each text, which includes its span if there are `spans`."""
    if spans is None:
        return list(texts)
    return [(text, int(start), int(stop)) for text, (start, stop) in zip(texts, spans, strict=True)]


def get_item_text(item: InputItem) -> str:
    """Return the text or file path of `item`, without any span."""
    return item if isinstance(item, str) else item[0]


def compute_text_key(item: InputItem) -> bytes:
    """Return the cache key of a text, with its span if it has one."""
    text = item if isinstance(item, str) else repr(item)
    return digest_bytes(text.encode())


def compute_file_key(item: InputItem) -> bytes:
    """Return the cache key of an image or audio file, which covers its path and its content."""
    path = get_item_text(item)
    return digest_bytes(path.encode() + digest_bytes(Path(path).read_bytes()))
