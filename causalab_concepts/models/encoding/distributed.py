"""Encoding on Ray Data, with the same `Encoder` in every worker."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import safetensors.numpy

from causalab_concepts.core.serialization import serialize_tensors
from causalab_concepts.errors import InputError
from causalab_concepts.models.cache.encoded_chunk import EncodedChunk
from causalab_concepts.models.cache.keys import InputItem
from causalab_concepts.models.patching import override_attribute, override_entries

TESTED_RAY_VERSION_PREFIX = "2.61."
LOCAL_CLUSTER_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def _skip_api_server(*_: Any, **__: Any) -> None:
    """Replace Ray's `Node.start_api_server`, so that no dashboard process starts."""


@contextmanager
def _disable_ray_network_access(ray_version: str) -> Iterator[None]:
    """Inside the block, a local Ray cluster starts without contacting another host."""
    if not ray_version.startswith(TESTED_RAY_VERSION_PREFIX):
        raise InputError(
            f"Only Ray {TESTED_RAY_VERSION_PREFIX}x is known to start without calling other hosts, "
            f"and this is {ray_version}. Start a cluster, and give its address."
        )
    from ray._private import ray_constants
    from ray._private.node import Node

    with (
        override_entries(os.environ, LOCAL_CLUSTER_ENVIRONMENT),
        override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Ray's dashboard process asks cloud metadata services where it is, even when it and usage
        # statistics are switched off. Ray Data does not need it.
        override_attribute(Node, "start_api_server", _skip_api_server),
    ):
        yield


@contextmanager
def connect_to_ray(address: bool | str, worker_count: int) -> Iterator[ModuleType]:
    """Yield the `ray` module, connected to its running session or else to `address`.

    An `address` of True starts a local cluster, which is shut down on exit.
    """
    try:
        import ray.data
    except ImportError as error:
        raise InputError(f"`ray={address!r}` needs Ray: install the `ray` extra.") from error
    with ExitStack() as cleanup:
        if not ray.is_initialized():
            settings: dict[str, Any] = {"address": address, "log_to_driver": False}
            if address is True:
                cleanup.enter_context(_disable_ray_network_access(ray.__version__))
                settings["address"] = "local"
                settings["include_dashboard"] = False
                settings["num_cpus"] = max(os.cpu_count() or 1, worker_count)
            try:
                ray.init(logging_level="error", **settings)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot reach Ray at {address}: {error}") from error
            cleanup.callback(ray.shutdown)
        yield ray


class EncodingWorker:
    """A Ray actor that builds its encoder on first use, and requires the driver's weights."""

    def __init__(
        self,
        build_encoder: Callable[..., Any],
        encoder_arguments: Mapping[str, Any],
        weights_digest: str,
        thread_count: int,
    ) -> None:
        import torch

        torch.set_num_threads(thread_count)
        self.build_encoder = build_encoder
        self.encoder_arguments = encoder_arguments
        self.weights_digest = weights_digest
        self.encoder: Any = None

    def _encode_items(self, items: Sequence[InputItem]) -> EncodedChunk:
        if self.encoder is None:
            self.encoder = self.build_encoder(**self.encoder_arguments)
        if self.encoder.identity.weights != self.weights_digest:
            raise InputError("A Ray worker loaded other weights. Give every machine one model.")
        return self.encoder.encode_chunk(items)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Map one row of JSON `items` to one row with a serialised `chunk`, or with an `error`."""
        serialized_chunk = b""
        error_message = ""
        try:
            chunk = self._encode_items(json.loads(batch["items"][0]))
            serialized_chunk = serialize_tensors(chunk.to_tensors())
        except InputError as error:
            error_message = str(error)
        return {
            "index": batch["index"],
            "chunk": np.array([serialized_chunk], object),
            "error": [error_message],
        }


def encode_on_ray(
    build_encoder: Callable[..., Any],
    encoder_arguments: Mapping[str, Any],
    weights_digest: str,
    chunks: Sequence[Sequence[InputItem]],
    address: bool | str,
    worker_count: int,
) -> Iterator[tuple[int, EncodedChunk]]:
    """Yield each chunk's index and activations as it finishes. Ray retries a lost worker's."""
    with connect_to_ray(address, worker_count) as ray:
        resources = ray.cluster_resources()
        thread_count = max(int(resources["CPU"]) // worker_count, 1)
        has_gpu_per_worker = resources.get("GPU", 0) >= worker_count
        rows = [{"index": index, "items": json.dumps(items)} for index, items in enumerate(chunks)]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.enable_progress_bars = False
        encoded = dataset.map_batches(
            EncodingWorker,
            fn_constructor_args=(build_encoder, encoder_arguments, weights_digest, thread_count),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=worker_count),
            num_cpus=min(thread_count, os.cpu_count() or 1),
            num_gpus=1 if has_gpu_per_worker else 0,
        )
        for row in encoded.iter_rows():
            if row["error"]:
                raise InputError(row["error"])
            tensors = safetensors.numpy.load(row["chunk"])
            yield int(row["index"]), EncodedChunk.from_tensors(tensors)
