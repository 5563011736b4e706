"""Encoding on a local Ray cluster."""

import os
import signal

import numpy as np
import psutil
import pytest
from tiny import sample_sentences

import causalab_concepts as cc
from causalab_concepts.models import batching
from causalab_concepts.models.encoding import distributed, encoder


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_results(tiny_model_path, monkeypatch):
    texts = sample_sentences(16_000)
    killed_pids = []

    def kill_one_worker():
        children = psutil.Process().children(recursive=True)
        commands = {child.pid: " ".join(child.cmdline()) for child in children}
        assert not any("dashboard.py" in command for command in commands.values())
        worker_pids = [pid for pid, command in commands.items() if "EncodingWorker" in command]
        assert len(worker_pids) == 2
        os.kill(worker_pids[0], signal.SIGKILL)
        killed_pids.append(worker_pids[0])

    def encode_and_kill_worker(*arguments):
        for finished_count, result in enumerate(distributed.encode_on_ray(*arguments)):
            if finished_count == 2:
                kill_one_worker()
            yield result

    small_chunks = batching.CPU_LIMITS._replace(chunk_characters=24_000)
    monkeypatch.setattr(batching, "CPU_LIMITS", small_chunks)
    monkeypatch.setattr(batching, "ACCELERATOR_LIMITS", small_chunks)
    monkeypatch.setattr(encoder, "encode_on_ray", encode_and_kill_worker)
    activations = cc.Encoder(tiny_model_path, ray=True).encode(texts)
    assert killed_pids
    np.testing.assert_allclose(activations, cc.Encoder(tiny_model_path).encode(texts), atol=1e-6)


def test_a_loaded_model_cannot_be_sent_to_workers(tiny_model_path):
    loaded_model = cc.Encoder(tiny_model_path).network.model
    with pytest.raises(cc.InputError, match="name or directory"):
        cc.Encoder(loaded_model, ray=True)


def test_an_untested_version_of_ray_is_not_started(monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "__version__", "9.0.0")
    monkeypatch.setattr(ray, "init", None)
    with (
        pytest.raises(cc.InputError, match="give its address"),
        distributed.connect_to_ray(True, 1),
    ):
        pass


def test_a_local_cluster_starts_without_a_dashboard_and_restores_the_settings(monkeypatch):
    ray = pytest.importorskip("ray")

    def get_settings():
        return {
            "start_api_server": ray._private.node.Node.start_api_server,
            "is_multi_node": ray._private.ray_constants.ENABLE_RAY_CLUSTER,
            "usage_statistics": os.environ.get("RAY_USAGE_STATS_ENABLED"),
        }

    settings_at_start = {}
    monkeypatch.setattr(ray, "init", lambda **_: settings_at_start.update(get_settings()))
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    original_settings = get_settings()
    with distributed.connect_to_ray(True, 1):
        pass
    assert settings_at_start == {
        "start_api_server": distributed._skip_api_server,
        "is_multi_node": False,
        "usage_statistics": "0",
    }
    assert get_settings() == original_settings
