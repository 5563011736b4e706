"""An exported vector steers SmolLM2 in llama.cpp as it does here.

Usage, with llama.cpp's programs on the PATH: python examples/control_vector.py DATA_FOLDER OUT
The model is written in float32, so that the two can be compared token by token.
"""

import subprocess
import sys
from pathlib import Path

from llama_model import write_gguf_model
from steering_designs import load_sentiment_concept

import causalab_concepts as cc
from causalab_concepts.models.generation.greedy import generate_continuations

MODEL_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER = 16
MAX_NEW_TOKENS = 16
LLAMA_OPTIONS = (
    "--temp 0 -no-cnv --no-display-prompt --no-warmup -ctk f32 -ctv f32 -fa off -c 256 -t 1"
)


def generate_with_network(network, prompts):
    return [
        output.text.strip()
        for output in generate_continuations(network, prompts, False, MAX_NEW_TOKENS)
    ]


def generate_with_llama(model_path, prompt, vector_path=None):
    command = ["llama-completion", "-m", model_path, "-p", prompt, "-n", str(MAX_NEW_TOKENS)]
    command += LLAMA_OPTIONS.split()
    if vector_path is not None:
        command += ["--control-vector", vector_path]
    process = subprocess.run(
        command, capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL
    )
    return process.stdout.replace("[end of text]", "").strip()


def count_identical_texts(first_texts, second_texts):
    return sum(first == second for first, second in zip(first_texts, second_texts, strict=True))


def print_agreement(condition, our_texts, llama_texts, detect_concept):
    identical_count = count_identical_texts(our_texts, llama_texts)
    print(
        f"{condition}: {identical_count} of {len(our_texts)} texts are identical; "
        f"positive here {detect_concept(our_texts).mean():.0%}, "
        f"in llama.cpp {detect_concept(llama_texts).mean():.0%}"
    )


if __name__ == "__main__":
    output_directory = Path(sys.argv[2])
    output_directory.mkdir(exist_ok=True)
    concept = load_sentiment_concept(Path(sys.argv[1]))
    prompts = concept.prompts[::27]
    network = cc.Scorer(MODEL_NAME).network
    encoder = cc.Encoder(network, [LAYER], progress=False)
    subspace = cc.fit_subspace(encoder.encode(concept.negative), encoder.encode(concept.positive))
    shift = cc.shift(subspace, -3)
    model_path = output_directory / "model.gguf"
    write_gguf_model(network.model, network.tokenizer, model_path)
    vector_path = shift.to_gguf(output_directory / "vector.gguf")

    unsteered_texts = generate_with_network(network, prompts)
    llama_texts = [generate_with_llama(model_path, prompt) for prompt in prompts]
    print_agreement("unsteered", unsteered_texts, llama_texts, concept.detect_concept)

    with cc.steer(network, shift):
        steered_texts = generate_with_network(network, prompts)
    llama_texts = [generate_with_llama(model_path, prompt, vector_path) for prompt in prompts]
    print_agreement("steered", steered_texts, llama_texts, concept.detect_concept)

    changed_count = len(prompts) - count_identical_texts(unsteered_texts, steered_texts)
    print(f"Steering changed {changed_count} of them.")
