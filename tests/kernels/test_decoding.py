"""The decode step that a CUDA graph replays, with its Triton kernels."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from rlcore.engines.native.cache import Cache, LayerPages
from rlcore.engines.native.engine import NativeEngine
from rlcore.engines.native.opening import COMPILED, GRAPHS, KERNEL, fastest_decoder
from rlcore.engines.native.pages import PAGE
from rlcore.models.layout import Attention
from rlcore.models.network import compile_layers
from rlcore.types import ALL_TOKENS, Nucleus, Request
from tests import tiny

pytestmark = pytest.mark.triton
STEM = tuple(range(50, 78))


@pytest.fixture(autouse=True)
def _few_programs(device, monkeypatch):
    """The interpreter runs one program at a time."""
    from rlcore.engines.native import graphs, kernels

    if device.type == "cpu":
        monkeypatch.setattr(kernels, "_PROGRAMS", 1)
        monkeypatch.setattr(graphs, "SIZES", (2, 4, 16))
        monkeypatch.setattr(graphs.FixedDecoder, "most_steps", 4)


def engine_of(policy, tokenizer, ends=frozenset(), **options):
    from rlcore.engines.native.graphs import FixedDecoder

    decoder = FixedDecoder(policy, captures=policy.device.type == "cuda", **options)
    return NativeEngine(policy, tokenizer, ends, decoder)


def on(device, architecture="llama", **overrides):
    policy = tiny.policy(architecture, **overrides)
    policy.model.to(device)
    return policy


def assert_same(found, expected):
    found, expected = (
        [each for _, group in sorted(results) for each in group] for results in (found, expected)
    )
    assert [(each.token_ids, each.text) for each in found] == [
        (each.token_ids, each.text) for each in expected
    ]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=3e-4)


@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "key_dim", "value_dim", "options"),
    [
        (4, 2, 16, 16, {}),
        (3, 1, 24, 10, {"window": 40}),
        (2, 2, 8, 8, {"window": 3, "softcap": 0.5, "sinks": torch.tensor([2.0, -1.0])}),
    ],
)
def test_the_kernel_attends_to_a_rows_pages_and_nothing_else(
    heads, kv_heads, key_dim, value_dim, options, splits, device, monkeypatch
):
    from rlcore.engines.native import kernels

    torch.manual_seed(0)
    lengths, attention = [1, PAGE, PAGE + 1, 3 * PAGE + 5], Attention(0.3, **options)
    monkeypatch.setattr(kernels, "_PROGRAMS", splits * len(lengths) * kv_heads)
    with device:
        tables = torch.randperm(16).view(4, 4).int()
        shapes = (16, kv_heads, key_dim, PAGE), (16, kv_heads, PAGE, value_dim)
        layer = LayerPages(*(torch.full(shape, torch.nan) for shape in shapes))
        query = torch.randn(4, heads, key_dim)
        keys, values = ([torch.randn(kv_heads, n, dim) for n in lengths] for dim in (key_dim, value_dim))
        for table, key, value in zip(tables, keys, values, strict=True):
            at = torch.arange(key.shape[1] - 1)
            layer.write(table[at // PAGE].long(), at % PAGE, key[:, :-1], value[:, :-1])
        if attention.sinks is not None:
            attention = replace(attention, sinks=attention.sinks.to(device))
        new = (torch.stack([each[:, -1] for each in rows]) for rows in (keys, values))
        output = kernels.paged_attention(query, *new, layer, tables, torch.tensor(lengths) - 1, attention)

    for row, both in enumerate(zip(keys, values, strict=True)):
        key, value = (e[:, -(attention.window or 0) :].repeat_interleave(heads // kv_heads, 0) for e in both)
        scores = torch.einsum("hd,htd->ht", query[row], key) * 0.3
        if attention.softcap:
            scores = torch.cat([torch.tanh(scores / 0.5) * 0.5, attention.sinks[:, None]], 1)
        expected = torch.einsum("ht,htd->hd", scores.softmax(1)[:, : key.shape[1]], value)
        torch.testing.assert_close(output[row], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "architecture", ["qwen3", "gpt_oss", "gemma4_text", "qwen3_5_text", "granitemoehybrid"]
)
def test_it_samples_what_the_plain_decoder_does(architecture, device, tokenizer):
    policy, ends = on(device, architecture), frozenset(range(1, 30))
    requests = [Request(STEM, 2, 0.8, 8, stop=("e",)), Request((3, 4), 1, 0.0, 6)]
    found = engine_of(policy, tokenizer, ends).generate(requests)
    assert_same(found, NativeEngine(policy, tokenizer, ends).generate(requests))


def test_a_cache_that_grows_and_fills_changes_nothing(device, tokenizer, monkeypatch):
    policy = on(device, num_hidden_layers=1)
    requests = [Request(STEM, 3, 1.0, 9), Request((3, 4), 1, 1.0, 2)]
    expected = list(NativeEngine(policy, tokenizer, frozenset()).generate(requests))
    engine = engine_of(policy, tokenizer)
    for pages in (3, 100):
        monkeypatch.setattr(
            "rlcore.engines.native.engine.cache_bytes",
            lambda *_, n=pages, **__: n * Cache(policy, torch.float32).page_bytes,
        )
        assert_same(engine.generate(requests), expected)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        described = tree_map_only(torch.Tensor, lambda each: (each.shape, each.dtype), (args, kwargs))
        described = tree_map_only(torch.UntypedStorage, len, described)  # from Triton's interpreter
        self.operations.append((str(operation), repr(described)))
        return operation(*args, **kwargs or {})


def test_rows_with_and_without_a_nucleus_draw_what_the_plain_decoder_does(device, tokenizer):
    policy = on(device)
    requests = [
        Request((3, 4), 2, 1.2, 3, nucleus=Nucleus(0.7, 20)),
        Request((3, 5), 1, 1.0, 6),
        Request((3, 6), 1, 0.0, 2, nucleus=Nucleus(top_k=2)),
    ]
    found = engine_of(policy, tokenizer).generate(requests)
    assert_same(found, NativeEngine(policy, tokenizer, frozenset()).generate(requests))


@pytest.mark.parametrize(
    ("architecture", "nucleus"),
    [
        *(
            (each, ALL_TOKENS)
            for each in ("qwen3", "gemma4_text", "gpt_oss", "qwen3_5_text", "lfm2", "nemotron_h")
        ),
        ("llama", Nucleus(0.9, 50)),
    ],
)
def test_a_step_has_fixed_shapes_and_never_waits_for_the_host(architecture, nucleus, device, tokenizer):
    from rlcore.engines.native.graphs import FixedDecoder

    policy, steps = on(device, architecture), []

    class Recorded(FixedDecoder):
        def step(self, cache, inputs):
            with Recording() as recording:
                super().step(cache, inputs)
            steps.append(recording.operations)

    engine = NativeEngine(policy, tokenizer, frozenset(), Recorded(policy, captures=False))
    list(engine.generate([Request((*STEM, 3, 4, 5), 1, 1.0, 4, nucleus=nucleus), Request((3,), 1, 0.0, 2)]))
    assert len(steps) == 3  # across a page's end, and with a row fewer
    assert steps[0] == steps[1] == steps[2]
    names = {name.split(".")[1] for name, _ in steps[0]}
    assert "paged_attention" in names
    # These read a value back, have a shape that depends on values, or bring a tensor from the host.
    assert not names & {
        "_local_scalar_dense",
        "is_nonzero",
        "equal",
        "nonzero",
        "masked_select",
        "lift_fresh",
    }
    assert not [each for name, each in steps[0] if ".index" in name and "torch.bool" in each]


def test_compiled_layers_share_one_graph_and_sample_the_same(device, tokenizer, monkeypatch):
    graphs = []
    torch._dynamo.reset()

    def backend(graph, inputs):
        graphs.append(str(graph.graph))
        return torch._dynamo.lookup_backend("inductor" if device.type == "cuda" else "aot_eager")(
            graph, inputs
        )

    compile_function = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda *a, **k: compile_function(*a, **k, backend=backend, fullgraph=True)
    )
    policy = on(device, "qwen3", num_hidden_layers=3)
    compile_layers(policy.model)
    requests = [Request(STEM, 2, 0.8, 3), Request((3, 4), 1, 0.0, 2)]
    found = engine_of(policy, tokenizer, compiled=True).generate(requests)
    assert_same(found, NativeEngine(policy, tokenizer, frozenset()).generate(requests))
    assert sum("paged_attention" in graph for graph in graphs) == 1


@pytest.fixture
def short_probe(monkeypatch):
    monkeypatch.setattr("rlcore.engines.native.opening._REQUESTS", [Request(STEM, 2, 1.5, 6)])


@pytest.mark.usefixtures("short_probe")
def test_the_probe_takes_what_works_and_says_why_not_the_rest(device, tokenizer):
    decoder, paths = fastest_decoder(on(device), tokenizer, tiny.config(steps=3))
    assert type(decoder).__name__ == "FixedDecoder"
    assert paths[KERNEL] is None
    assert paths[GRAPHS] is None if device.type == "cuda" else "failed at start-up" in paths[GRAPHS]
    assert "too short" in paths[COMPILED]


@pytest.mark.usefixtures("short_probe")
def test_a_kernel_that_disagrees_is_not_taken(device, tokenizer, monkeypatch):
    from rlcore.engines.native import kernels

    monkeypatch.setattr(kernels, "PAGE", PAGE // 2)  # so that it reads the wrong places
    decoder, paths = fastest_decoder(on(device), tokenizer, tiny.config())
    assert type(decoder).__name__ == "Decoder"
    assert "off by" in paths[KERNEL] or "finite" in paths[KERNEL]
    assert paths[GRAPHS] == paths[COMPILED] == "It needs the paged attention kernel."
