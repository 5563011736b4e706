"""Loading from a hub that fails, and what loading leaves behind in the process."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import nnsight
import pytest
import torch
import transformers
from huggingface_hub.utils.tqdm import progress_bar_states
from nnsight.intervention.backends.remote import RemoteError
from tiny import build_model, build_tokenizer

import causalab_concepts as cc
from causalab_concepts.models import loading

MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "pooling", "type": "sentence_transformers.models.Pooling"},
]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mirror on the loopback address that serves `directory`, and fails for `failing_files`."""
    state = SimpleNamespace(directory=tmp_path / "repository", failing_files=set())
    build_model("bert").save_pretrained(state.directory)
    build_tokenizer("bert").save_pretrained(state.directory)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            filename = self.path.split("/", 5)[-1]
            path = state.directory / filename
            content = path.read_bytes() if path.is_file() else b""
            status = 200 if content else 404
            self.send_response(403 if filename in state.failing_files else status)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        constants = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(transformers.utils.hub, "_hf_api", None)  # it keeps its endpoint
        yield state
        server.shutdown()


def add_cls_pooling(directory):
    (directory / "modules.json").write_text(json.dumps(MODULES))
    (directory / "pooling").mkdir()
    (directory / "pooling/config.json").write_text('{"pooling_mode": "cls"}')


@pytest.mark.parametrize(
    "filename",
    ["modules.json", "pooling/config.json", "sentence_bert_config.json", "tokenizer_config.json"],
)
def test_a_failed_request_is_not_an_absent_file(filename, hub):
    add_cls_pooling(hub.directory)
    hub.failing_files.add(filename)
    with pytest.raises(cc.InputError, match=f"whether owner/model has {filename}"):
        cc.Encoder("owner/model")
    hub.failing_files.clear()
    assert cc.Encoder("owner/model").pooling == "first"


def test_offline_use_needs_a_record_that_a_file_is_absent(hub, monkeypatch):
    transformers.AutoModel.from_pretrained("owner/model")
    transformers.AutoTokenizer.from_pretrained("owner/model")
    with monkeypatch.context() as offline:
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(cc.InputError, match=r"whether owner/model has modules\.json"):
            cc.Encoder("owner/model")
    assert cc.Encoder("owner/model").pooling == "mean"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert cc.Encoder("owner/model").pooling == "mean"


@pytest.mark.parametrize("bar_states", [{}, {"_global": False}, {"_global": True, "group": False}])
def test_loading_restores_the_settings_of_the_process(bar_states, tmp_path, monkeypatch):
    config = build_model("bert").config  # with no pooler, which loading initialises at random
    transformers.BertModel(config, add_pooling_layer=False).save_pretrained(tmp_path)
    build_tokenizer("bert").save_pretrained(tmp_path)
    for name, is_enabled in bar_states.items():
        monkeypatch.setitem(progress_bar_states, name, is_enabled)

    def get_settings():
        logging = transformers.logging
        bars = dict(progress_bar_states), logging.is_progress_bar_enabled()
        return bars, logging.get_verbosity(), torch.get_rng_state().tolist()

    expected = get_settings()
    cc.Encoder(tmp_path).encode(["the cat"])
    assert get_settings() == expected


def test_an_error_from_ndif_is_an_input_error(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise RemoteError("Traceback (most recent call last):\nThe model is not deployed")

    build_model("gpt2").save_pretrained(tmp_path)
    build_tokenizer("gpt2").save_pretrained(tmp_path)
    monkeypatch.setattr(nnsight.TransformersModel, "trace", fail)
    with pytest.raises(cc.InputError, match=r"NDIF did not run .*: The model is not deployed"):
        cc.Encoder(str(tmp_path), [1], remote="local").encode(["the cat"])


def test_loading_asks_no_service_to_convert_weights(monkeypatch):
    def report_conversion_setting(*_, **__):
        is_disabled = transformers.utils.is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION")
        raise cc.InputError(str(is_disabled))

    monkeypatch.setattr(loading, "_load_pretrained", report_conversion_setting)
    with pytest.raises(cc.InputError, match="True"):
        loading.load_weights("some/model", transformers.BertConfig(), "AutoModel", None, "float32")
