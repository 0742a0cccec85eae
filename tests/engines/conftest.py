import pytest

from tests import tiny
from tests.engines.rigs import KEY, LOOPBACK, SHAPE, Served, require_vllm


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A model with tied embeddings, two end tokens, and sampling defaults that must be ignored."""
    model = tiny.model(**SHAPE)
    embeddings = model.get_input_embeddings().weight.data
    embeddings[tiny.SECOND_EOS] = embeddings[tiny.EOS]  # so that they are as likely
    model.generation_config.update(
        eos_token_id=[tiny.EOS, tiny.SECOND_EOS], do_sample=True, top_k=1, top_p=0.5, repetition_penalty=9.0
    )
    return tiny.save(tmp_path_factory.mktemp("model"), model)


@pytest.fixture(scope="session")
def pupil(tmp_path_factory):
    """`tiny.guesser` in the same shape."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiny.ARCHITECTURES, "llama", SHAPE)
        return tiny.save(tmp_path_factory.mktemp("pupil"), tiny.guesser(for_lora=True))


@pytest.fixture(scope="session")
def vllm():
    require_vllm()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOOPBACK.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def served(vllm, folder, pupil, tmp_path_factory):
    """One for all the tests, as a start is slow. Call `start` first: a test may have killed it."""
    server = Served([str(folder), str(pupil)], tmp_path_factory.mktemp("served") / "log")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROLLSCOPE_VLLM_SERVERS", server.url)
        patch.setenv("ROLLSCOPE_VLLM_API_KEY", KEY)
        patch.delenv("ROLLSCOPE_VLLM_FOLDER", raising=False)
        yield server
    server.kill()
