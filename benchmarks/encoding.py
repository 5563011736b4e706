"""Encoding against sentence-transformers, nnsight and transformers, in float32, with no duplicates.

On a GPU the inputs are larger, and the sentence models also run in float16.
Usage: python benchmarks/encoding.py DATA_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
import transformers
from nnsight import TransformersModel
from PIL import Image
from sentence_transformers import SentenceTransformer
from timing import print_comparison_row, time_functions

import causalab_concepts as cc
from causalab_concepts.models.kernels import measure_flops_per_second
from causalab_concepts.models.loading import select_default_device

DEVICE = select_default_device()
ON_CPU = DEVICE == "cpu"
PEAK_FLOPS = max(measure_flops_per_second(DEVICE) for _ in range(5))
BATCH_SIZE = 32 if ON_CPU else 256
SHORT_REVIEW_COUNT = 512 if ON_CPU else 30_000
LONG_REVIEW_COUNT = 48 if ON_CPU else 3000
PRECISIONS = ["float32"] if ON_CPU else ["float32", "float16"]
GPT2_LAYER = 5
SAMPLING_RATE = 16_000
TOKEN_COUNT_BY_MODALITY = {"image": 257, "audio": 1500}


def sample_unique_texts(texts, count):
    return list(texts.drop_duplicates().sample(count, random_state=0))


def load_corpora(data_directory):
    """Return the texts of each workload, by its name."""
    reviews = pd.read_csv(data_directory / "cebab" / "reviews.csv")["text"]
    film_reviews = pd.read_csv(data_directory / "imdb_cad" / "train_paired.tsv", sep="\t")["Text"]
    if not ON_CPU:  # the corpus has fewer than SHORT_REVIEW_COUNT distinct reviews
        reviews = pd.concat([f"Visit {number}. " + reviews for number in range(10)])
    return {
        "16 short reviews": sample_unique_texts(reviews, 16),
        f"{SHORT_REVIEW_COUNT} short reviews": sample_unique_texts(reviews, SHORT_REVIEW_COUNT),
        f"{LONG_REVIEW_COUNT} long reviews": sample_unique_texts(film_reviews, LONG_REVIEW_COUNT),
    }


def count_floating_point_operations(encoder, inputs):
    """Return the operations in the blocks' matrix products and attention, with no shared prefix."""
    network = encoder.network
    (layer,) = encoder.layers
    hidden_size = network.config.hidden_size
    block_count = network.depth if layer == "last" else layer + 1
    if network.modality in TOKEN_COUNT_BY_MODALITY:
        lengths = np.full(len(inputs), TOKEN_COUNT_BY_MODALITY[network.modality])
    else:
        lengths = np.array([len(tokenized.ids) for tokenized in encoder.tokenize(inputs)])
    attention_factor = 2 if network.is_causal else 4
    attention_operations = attention_factor * hidden_size * lengths**2
    linear_operations = 24 * hidden_size**2 * lengths
    return block_count * (linear_operations + attention_operations).sum()


def benchmark_encoder(workload, encoder, inputs, peer_name, encode_with_peer):
    """Print both times, the relative difference and our fraction of `PEAK_FLOPS`."""
    timings = time_functions(ours=lambda: encoder.encode(inputs), peer=encode_with_peer)
    our_seconds = timings.seconds["ours"]
    utilization = count_floating_point_operations(encoder, inputs) / our_seconds / PEAK_FLOPS
    expected = timings.results["peer"]
    relative_error = np.abs(timings.results["ours"] - expected).max() / np.abs(expected).max()
    note = f"differ by {relative_error:.0e}; {utilization:.0%} of the rate"
    print_comparison_row(workload, peer_name, our_seconds, timings.seconds["peer"], note)


def benchmark_sentence_model(short_name, workload, texts, precision):
    model_name = f"sentence-transformers/{short_name}"
    peer = SentenceTransformer(model_name).to(getattr(torch, precision))
    encoder = cc.Encoder(
        model_name,
        normalize=True,
        max_length=peer.max_seq_length,
        precision=precision,
        check_precision=False,
        progress=False,
    )
    benchmark_encoder(
        f"{short_name}, {workload}, {precision}",
        encoder,
        texts,
        "sentence-transformers",
        lambda: peer.encode(texts, batch_size=BATCH_SIZE),
    )


def encode_with_nnsight(model, texts, length_order):
    """Return (n, d) last-token activations, stopping each forward pass at `GPT2_LAYER`."""
    activations = []
    for start in range(0, len(texts), BATCH_SIZE):
        batch = [texts[index] for index in length_order[start : start + BATCH_SIZE]]
        with torch.no_grad(), model.trace(batch) as tracer:
            activations.append(model.transformer.h[GPT2_LAYER].output[:, -1].clone())
            tracer.stop()
    return torch.cat(activations).cpu().numpy()[np.argsort(length_order)]


def benchmark_gpt2(workload, texts):
    model_name = "openai-community/gpt2"
    model = TransformersModel(model_name, task="text-generation", dispatch=True, device=DEVICE)
    length_order = np.argsort([len(ids) for ids in model.tokenizer(texts)["input_ids"]])
    benchmark_encoder(
        f"gpt2 block {GPT2_LAYER}, {workload}",
        cc.Encoder(model_name, [GPT2_LAYER], "last", progress=False),
        texts,
        "nnsight with stop, sorted by length",
        lambda: encode_with_nnsight(model, texts, length_order),
    )


def write_random_media(directory):
    """Return the paths of 32 images and of 32 thirty-second audio files, all of noise."""
    rng = np.random.default_rng(0)
    image_paths = [directory / f"{index}.png" for index in range(32)]
    audio_paths = [directory / f"{index}.wav" for index in range(32)]
    for image_path, audio_path in zip(image_paths, audio_paths, strict=True):
        Image.fromarray(rng.integers(256, size=(256, 256, 3), dtype=np.uint8)).save(image_path)
        soundfile.write(audio_path, rng.uniform(-0.1, 0.1, 30 * SAMPLING_RATE), SAMPLING_RATE)
    return image_paths, audio_paths


def read_waveform(path):
    waveform, _ = soundfile.read(path)
    return waveform


def benchmark_media_model(model_name, paths, read_file, **processor_options):
    encoder = cc.Encoder(model_name, progress=False)
    processor = encoder.network.tokenizer
    model = transformers.AutoModel.from_pretrained(model_name).to(DEVICE)
    if model.config.is_encoder_decoder:
        model = model.encoder

    @torch.inference_mode()
    def encode_with_transformers():
        media = [read_file(path) for path in paths]
        batch = processor(media, return_tensors="pt", **processor_options).to(DEVICE)
        return model(**batch).last_hidden_state.mean(1).cpu().numpy()

    workload = f"{model_name.split('/')[1]}, {len(paths)} files"
    benchmark_encoder(workload, encoder, paths, "transformers", encode_with_transformers)


def run_benchmarks(data_directory):
    print(f"| Best float32 matrix product | | | | | {PEAK_FLOPS / 1e9:.0f} GFLOP/s |")
    corpora = load_corpora(data_directory)
    for workload, texts in corpora.items():
        for short_name in ("all-MiniLM-L6-v2", "all-mpnet-base-v2"):
            for precision in PRECISIONS:
                benchmark_sentence_model(short_name, workload, texts, precision)
        benchmark_gpt2(workload, texts)
    prefix = "\n".join(corpora["16 short reviews"][:4])
    suffixes = corpora[f"{SHORT_REVIEW_COUNT} short reviews"][:64]
    benchmark_gpt2("64 with one prefix", [f"{prefix}\n{suffix}" for suffix in suffixes])
    with tempfile.TemporaryDirectory() as temporary_directory:
        image_paths, audio_paths = write_random_media(Path(temporary_directory))
        benchmark_media_model("facebook/dinov2-small", image_paths, Image.open)
        benchmark_media_model(
            "openai/whisper-tiny", audio_paths[:16], read_waveform, sampling_rate=SAMPLING_RATE
        )


if __name__ == "__main__":
    run_benchmarks(Path(sys.argv[1]))
