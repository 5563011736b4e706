import pytest

from causalab_concepts.study import corpus_loading


@pytest.fixture
def loaded_model_configs(monkeypatch):
    """A list that receives the `model` section each time that a study loads its model."""
    model_configs = []
    load_corpus = corpus_loading.load_corpus

    def record_and_load_corpus(config, *arguments):
        model_configs.append(config.model)
        return load_corpus(config, *arguments)

    monkeypatch.setattr(corpus_loading, "load_corpus", record_and_load_corpus)
    return model_configs
