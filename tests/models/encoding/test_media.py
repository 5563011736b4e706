"""Images and audio as the inputs of a study."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from PIL import Image, ImageDraw

import causalab_concepts as cc

DINO = "facebook/dinov2-small"
WHISPER = "openai/whisper-tiny"
SAMPLING_RATE = 16_000


def write_image(path, seed, brightness, has_concept):
    """Write random rectangles on a background of `brightness`. The concept is a red disc."""
    rng = np.random.default_rng(seed)
    grey_level = int(40 + 180 * brightness)
    image = Image.new("RGB", (96, 96), (grey_level,) * 3)
    draw = ImageDraw.Draw(image)
    for top_left in rng.integers(70, size=(4, 2)):
        bottom_right = top_left + rng.integers(8, 30, 2)
        colour = (30, *rng.integers(255, size=2))
        draw.rectangle([*top_left, *bottom_right], colour)
    if has_concept:
        draw.circle(tuple(rng.integers(30, 66, 2)), 14, "red")
    image.save(path)


def write_audio(path, seed, pitch, has_concept):
    """Write one second of a low tone at `pitch`, in noise. The concept is a 3 kHz tone."""
    rng = np.random.default_rng(seed)
    phase = 2 * np.pi * np.arange(SAMPLING_RATE) / SAMPLING_RATE
    frequency = 110 + 220 * pitch
    low_tone = sum(rng.random() * np.sin(harmonic * frequency * phase) for harmonic in (1, 2, 3))
    noise = rng.normal(size=SAMPLING_RATE) * rng.uniform(0.05, 0.2)
    high_tone = np.sin(rng.uniform(2900, 3100) * phase)
    soundfile.write(path, (low_tone + noise + has_concept * high_tone) / 8, SAMPLING_RATE)


FILE_WRITERS = {DINO: write_image, WHISPER: write_audio}
FILE_EXTENSIONS = {DINO: "png", WHISPER: "wav"}


@pytest.mark.download
@pytest.mark.parametrize(("model_name", "layer"), [(DINO, 1), (WHISPER, 0)])
def test_a_simulated_effect_is_recovered_from_files(tmp_path, model_name, layer):
    def write_file(seed, confounder, has_concept):
        filename = f"{seed}-{has_concept}.{FILE_EXTENSIONS[model_name]}"
        FILE_WRITERS[model_name](tmp_path / filename, seed, confounder, has_concept)
        return filename

    rng = np.random.default_rng(0)
    pairs = [
        (write_file(seed, confounder, 0), write_file(seed, confounder, 1))
        for seed, confounder in enumerate(rng.random(30))
    ]
    pd.DataFrame(pairs, columns=["negative", "positive"]).to_csv(tmp_path / "pairs.csv")
    confounders = rng.random(300)
    treatment = (rng.random(300) < 0.15 + 0.7 * confounders).astype(int)
    filenames = list(map(write_file, range(30, 330), confounders, treatment, strict=True))
    outcome = treatment + 3 * confounders + rng.normal(scale=0.3, size=300)
    pd.DataFrame({"text": filenames, "y": outcome}).to_csv(tmp_path / "data.csv")
    study_path = tmp_path / "study.yaml"
    study_path.write_text(
        f"model: {model_name}\n"
        f"subspace: {{layers: [{layer}]}}\n"
        "concepts: {mark: {pairs: pairs.csv}}\n"
        "data: {path: data.csv, outcome: y}"
    )
    effect = cc.run_study(study_path, tmp_path / "out", progress=False).effect
    assert effect.per_edit.ci_low < 1 < effect.per_edit.ci_high
    assert effect.per_edit.ci_high < effect.unadjusted.per_edit.ci_low


@torch.no_grad()
def compute_reference_embedding(model_name, path):
    """Return the (1, d) mean of the file's final hidden states, from transformers alone."""
    model = transformers.AutoModel.from_pretrained(model_name)
    if model_name == DINO:
        processor = transformers.AutoImageProcessor.from_pretrained(model_name)
        inputs = processor(Image.open(path), return_tensors="pt")
        return model(**inputs).last_hidden_state.mean(1)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model_name)
    waveform, _ = soundfile.read(path)
    inputs = extractor(waveform, sampling_rate=SAMPLING_RATE, return_tensors="pt")
    tokens_per_second = 50
    return model.encoder(**inputs).last_hidden_state[:, :tokens_per_second].mean(1)


@pytest.mark.download
@pytest.mark.parametrize("model_name", [DINO, WHISPER])
def test_files_are_read_as_by_transformers_and_invalid_ones_are_named(tmp_path, model_name):
    path = tmp_path / f"example.{FILE_EXTENSIONS[model_name]}"
    FILE_WRITERS[model_name](path, 0, 0.5, 1)
    expected = compute_reference_embedding(model_name, path)
    encoder = cc.Encoder(model_name, cache=tmp_path)
    np.testing.assert_allclose(encoder.encode([path]), expected, atol=2e-4)
    path.write_text("not media")
    for invalid_path in (path, tmp_path / "absent"):
        with pytest.raises(cc.InputError, match=invalid_path.name):
            encoder.encode([invalid_path])


def test_a_vision_transformer_pools_every_patch(tmp_path):
    config = transformers.ViTConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=32,
        intermediate_size=32,
    )
    model = transformers.ViTModel(config).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    path = tmp_path / "example.png"
    write_image(path, 0, 0.5, 1)
    inputs = processor(Image.open(path), return_tensors="pt")
    expected = model(**inputs, output_hidden_states=True).hidden_states[1].mean(1).detach()
    activations = cc.Encoder(model, 0, tokenizer=processor).encode([path])
    np.testing.assert_allclose(activations, expected, atol=1e-5)
