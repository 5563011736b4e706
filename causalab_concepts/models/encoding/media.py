"""Reads image and audio files, and plans their forward passes."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from causalab_concepts.errors import InputError
from causalab_concepts.models.encoding.forward_passes import ForwardPass
from causalab_concepts.models.model_wrapper import ModelWrapper

TOKENS_PER_IMAGE = 256  # an approximation, to size a batch


class _MediaBatch(NamedTuple):
    """The preprocessed `features` of n files, which the model maps to `sequence_length` tokens.

    `token_counts` (n,) excludes padding, and `is_truncated` (n,) marks recordings that were cut.
    """

    features: torch.Tensor
    sequence_length: int
    token_counts: np.ndarray
    is_truncated: np.ndarray


def require_files(paths: Iterable[str | Path]) -> None:
    """Raise unless each of `paths` is an existing file."""
    for path in paths:
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}. Paths start from their table's directory.")


def _load_image(path: str) -> Image.Image:
    """Return the image upright and in RGB, with any transparency on a white background."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # a plain conversion would clip it to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            background = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def _load_audio(path: str, sampling_rate: int, max_samples: int) -> tuple[np.ndarray, bool]:
    """Return at most `max_samples` mono samples at `sampling_rate`, and whether more remain."""
    from scipy.signal import resample_poly  # slow to import

    try:
        import soundfile
    except ImportError as error:
        raise InputError("Reading audio needs the `audio` extra.") from error
    try:
        with soundfile.SoundFile(path) as file:
            file_rate = file.samplerate
            samples = file.read(max_samples * file_rate // sampling_rate, "float32", always_2d=True)
            is_truncated = file.frames > len(samples)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read the sound {path}: {error} Replace or remove it.") from error
    if not len(samples):
        raise InputError(f"The sound {path} is empty. Replace or remove it.")
    return resample_poly(samples.mean(axis=1), sampling_rate, file_rate), is_truncated


def _preprocess_audio(network: ModelWrapper, paths: Sequence[str]) -> _MediaBatch:
    extractor = network.tokenizer
    waveforms = []
    is_truncated = np.zeros(len(paths), bool)
    for index, path in enumerate(paths):
        waveform, is_cut = _load_audio(path, extractor.sampling_rate, extractor.n_samples)
        waveforms.append(waveform)
        is_truncated[index] = is_cut
    inputs = extractor(waveforms, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    sequence_length = network.config.max_source_positions
    token_counts = np.ceil(
        [len(waveform) * sequence_length / extractor.n_samples for waveform in waveforms]
    )
    features = inputs[network.model.main_input_name]
    return _MediaBatch(features, sequence_length, token_counts, is_truncated)


def _preprocess_images(network: ModelWrapper, paths: Sequence[str]) -> _MediaBatch:
    inputs = network.tokenizer([_load_image(path) for path in paths], return_tensors="pt")
    image_size = np.array(inputs["pixel_values"].shape[2:])
    patch_count = int(np.prod(image_size // network.config.patch_size))
    register_count = getattr(network.config, "num_register_tokens", 0)
    sequence_length = 1 + register_count + patch_count  # the first is the class token
    return _MediaBatch(
        features=inputs[network.model.main_input_name],
        sequence_length=sequence_length,
        token_counts=np.full(len(paths), sequence_length),
        is_truncated=np.zeros(len(paths), bool),
    )


def _build_media_pooling_weights(batch: _MediaBatch, pooling: str) -> torch.Tensor:
    """Return (files, 1, tokens) weights, which skip Whisper's padding to 30 seconds."""
    positions = torch.arange(batch.sequence_length)
    token_counts = torch.tensor(batch.token_counts)[:, None]
    if pooling == "mean":
        is_pooled = positions < token_counts
    elif pooling == "first":
        is_pooled = positions < token_counts.clamp(max=1)
    else:
        is_pooled = positions == token_counts - 1
    return (is_pooled / is_pooled.sum(1, keepdim=True))[:, None]


def plan_media_passes(
    network: ModelWrapper,
    paths: Sequence[str],
    pooling: str,
    token_budget: int,
    is_truncated: np.ndarray,
) -> Iterator[ForwardPass]:
    """Yield forward passes that cover `paths`, and mark long recordings in `is_truncated`."""
    if network.modality == "audio":
        preprocess = _preprocess_audio
        tokens_per_file = network.config.max_source_positions
    else:
        preprocess = _preprocess_images
        tokens_per_file = TOKENS_PER_IMAGE
    batch_size = max(token_budget // tokens_per_file, 1)
    for start in range(0, len(paths), batch_size):
        stop = min(start + batch_size, len(paths))
        batch = preprocess(network, paths[start:stop])
        is_truncated[start:stop] = batch.is_truncated
        features = batch.features.to(network.device, network.model.dtype)
        yield ForwardPass(
            input_indices=np.arange(start, stop),
            model_inputs={network.model.main_input_name: features},
            pooling_weights=_build_media_pooling_weights(batch, pooling),
        )
