"""Splits inputs into chunks, the unit of tokenization, caching and distribution."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from causalab_concepts.models.batching import get_batch_limits
from causalab_concepts.models.cache.keys import InputItem, get_item_text
from causalab_concepts.models.model_wrapper import ModelWrapper

# The sizes, in characters, that one text adds to its own and that one image or recording counts as.
TEXT_OVERHEAD_CHARACTERS = 20
FILE_CHARACTERS = 2000


def split_into_chunks(
    network: ModelWrapper, items: Sequence[InputItem], indices: np.ndarray
) -> list[list[int]]:
    """Return the `indices` of `items` in consecutive chunks of about the device's chunk size.

    Leaving whole chunks out changes no other, so a resumed run gives bit-identical results.
    """
    max_characters = get_batch_limits(network).chunk_characters
    chunks: list[list[int]] = []
    character_count = 0
    for index in indices.tolist():
        if not chunks or character_count >= max_characters:
            chunks.append([])
            character_count = 0
        chunks[-1].append(index)
        if network.modality == "text":
            character_count += len(get_item_text(items[index])) + TEXT_OVERHEAD_CHARACTERS
        else:
            character_count += FILE_CHARACTERS
    return chunks


def map_with_prefetch[T, R](prepare: Callable[[T], R], chunks: Sequence[T]) -> Iterator[R]:
    """Yield `prepare` of each chunk, while a background thread prepares the next.

    The first chunk is prepared in the calling thread.
    """
    with ThreadPoolExecutor(1) as executor:
        current = prepare(chunks[0])
        for chunk in chunks[1:]:
            future = executor.submit(prepare, chunk)
            yield current
            current = future.result()
    yield current
