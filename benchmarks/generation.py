"""Five steering doses on 32 prompts with SmolLM2, against steering-vectors and llama.cpp.

All run in float32, greedily, and add one vector to one block. steering-vectors gets all the prompts
in one batch. llama.cpp gets a server for each dose with 32 slots, whose start is not timed.
Usage, with steering-vectors and, for its rows, llama-server: python benchmarks/generation.py DATA
"""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import torch
from steering_vectors import SteeringVector
from timing import print_comparison_row, time_function, time_functions
from transformers import AutoModelForCausalLM, AutoTokenizer

import causalab_concepts as cc
from causalab_concepts.models.loading import select_default_device
from causalab_concepts.steering.treatments import DEFAULT_REWRITE_INSTRUCTION

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from llama_model import write_gguf_model

MODEL_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER = 16
DOSES = [-2, -1, 1, 2, 3]

model = AutoModelForCausalLM.from_pretrained(MODEL_NAME, dtype=torch.float32).to(
    select_default_device()
)
tokenizer = AutoTokenizer.from_pretrained(MODEL_NAME, padding_side="left")
network = cc.Scorer(MODEL_NAME).network
loopback_opener = build_opener(ProxyHandler({}))
pairs = pd.read_csv(Path(sys.argv[1]) / "cebab" / "pairs_food.csv").sample(60, random_state=0)
encoder = cc.Encoder(network, [LAYER], progress=False)
subspace = cc.fit_subspace(encoder.encode(pairs["negative"]), encoder.encode(pairs["positive"]))
unit_shift = cc.shift(subspace, allow_rejected=True)  # random weights suffice for timing
shift_vector = unit_shift(torch.zeros(model.config.hidden_size))
peer_vector = SteeringVector({LAYER: shift_vector.to(model.device)})


def generate_with_steering_vectors(prompts, max_new_tokens):
    """Return the generated texts, ordered by prompt and then by dose."""
    inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(model.device)
    prompt_length = inputs["input_ids"].shape[1]
    texts = []
    for dose in DOSES:
        with peer_vector.apply(model, multiplier=dose, min_token_index=None, token_indices=[-1]):
            output_ids = model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)
        generated_ids = output_ids[:, prompt_length:]
        texts.append(tokenizer.batch_decode(generated_ids, skip_special_tokens=True))
    return np.array(texts).T.ravel()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_healthy(server, port):
    """Return once the `server` process answers on `port`, or has exited."""
    while server.poll() is None:
        time.sleep(0.1)
        with suppress(OSError), loopback_opener.open(f"http://127.0.0.1:{port}/health"):
            return


def time_llama_server(prompts, max_new_tokens, dose, directory):
    """Return the seconds that a started llama-server takes to complete `prompts` at `dose`."""
    port = find_free_port()
    vector_path = (dose * unit_shift).to_gguf(directory / "vector.gguf")
    thread_count = torch.get_num_threads()
    options = f"--host 127.0.0.1 --port {port} -np 32 -kvu -c 8192 -t {thread_count} --offline"
    command = ["llama-server", "-m", directory / "model.gguf", "--control-vector", vector_path]
    command += options.split()
    body = {
        "prompt": tokenizer(prompts)["input_ids"],
        "n_predict": max_new_tokens,
        "temperature": 0,
        "top_k": 1,
    }
    request = Request(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until_healthy(server, port)
            return time_function(lambda: loopback_opener.open(request).read())
        finally:
            server.terminate()


def benchmark_generation(workload, prompts, chat_template, max_new_tokens, directory):
    peer_prompts = prompts
    if chat_template:
        messages = [[{"role": "user", "content": prompt}] for prompt in prompts]
        peer_prompts = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )

    def generate_ours(anchored):
        options = {"chat_template": chat_template, "max_new_tokens": max_new_tokens}
        table = cc.generate_steered(
            network, unit_shift, prompts, DOSES, anchored=anchored, **options
        )
        return table.query("dose != 0")

    timings = time_functions(
        1 if model.device.type == "cpu" else 2,
        direct=lambda: generate_ours(anchored=False),
        anchored=lambda: generate_ours(anchored=True),
        peer=lambda: generate_with_steering_vectors(peer_prompts, max_new_tokens),
    )

    def print_peer_rows(peer_name, peer_seconds, note=""):
        for mode in ("direct", "anchored"):
            our_seconds = timings.seconds[mode]
            print_comparison_row(f"{workload}, {mode}", peer_name, our_seconds, peer_seconds, note)

    match_rate = np.mean(timings.results["direct"]["text"].to_numpy() == timings.results["peer"])
    note = f"{match_rate:.0%} of the direct texts are the same"
    print_peer_rows("steering-vectors", timings.seconds["peer"], note)
    if shutil.which("llama-server"):
        llama_seconds = sum(
            time_llama_server(peer_prompts, max_new_tokens, dose, directory) for dose in DOSES
        )
        print_peer_rows("llama.cpp", llama_seconds)


def run_benchmarks(directory):
    if shutil.which("llama-server"):
        write_gguf_model(model, tokenizer, directory / "model.gguf")
    # Warm-up: the model's capability checks run once.
    cc.generate_steered(network, unit_shift, ["The"], [1], max_new_tokens=1)
    reviews = pairs["negative"][:32]
    instructions = [DEFAULT_REWRITE_INSTRUCTION.format(text=review) for review in reviews]
    benchmark_generation(
        "32 rewrites", instructions, chat_template=True, max_new_tokens=48, directory=directory
    )
    prefixes = [" ".join(review.split()[:6]) for review in reviews]
    benchmark_generation(
        "32 continuations", prefixes, chat_template=False, max_new_tokens=24, directory=directory
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks(Path(temporary_directory))
