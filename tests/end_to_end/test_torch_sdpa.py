"""`scaled_dot_product_attention` through the back end, against the same attention spelt out in float64."""

import math
import socket

import pytest

torch = pytest.importorskip("torch")

import kernmill.torch  # noqa: E402
from kernmill.torch._plan import Plan  # noqa: E402

BATCH, HEADS, LENGTH, SIZE = 2, 4, 13, 16
sdpa = torch.nn.functional.scaled_dot_product_attention


@pytest.fixture
def device(daemon, backend, monkeypatch):
    monkeypatch.setenv("KERNMILL_URL", daemon.url)
    torch.manual_seed(0)
    torch.compiler.reset()
    kernmill.torch.report(reset=True)
    return {"cuda": "cuda", "opencl": "cpu"}[backend]


@pytest.fixture
def asked(monkeypatch):
    """The attention nodes of each workload. No daemon is needed to see them."""
    nodes, fetch = [], Plan.fetch

    def recording(plan):
        nodes.extend(node for node in plan.workload.json["nodes"] if node["op"].startswith("attention"))
        fetch(plan)

    monkeypatch.setattr(Plan, "fetch", recording)
    return nodes


@pytest.fixture
def no_daemon(monkeypatch):
    torch.compiler.reset()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("KERNMILL_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.warns(RuntimeWarning, match="PyTorch"):
            yield


def operands(device, queries=LENGTH, kv_heads=HEADS, **options):
    """They lie as a projection leaves them. On a GPU float32 stays with PyTorch."""
    dtype = torch.float16 if device == "cuda" else torch.float32
    shapes = [(queries, HEADS), (LENGTH, kv_heads), (LENGTH, kv_heads)]
    made = [torch.randn(BATCH, *shape, SIZE, device=device, dtype=dtype, **options) for shape in shapes]
    return [x.transpose(1, 2) for x in made]


def spelt_out(q, k, v, attn_mask=None, is_causal=False):
    scores = q.double() @ k.double().mT / math.sqrt(SIZE)
    if is_causal:
        attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        scores = scores.masked_fill(~attn_mask, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return scores.softmax(-1) @ v.double()


def assert_trains_alike(model, *inputs):
    """`model` takes the attention function first."""
    found = torch.compile(model, backend="kernmill", options={"tune": "off"})(sdpa, *inputs)
    expected, leaves = model(spelt_out, *inputs), [x for x in inputs if x.requires_grad]
    dy = torch.randn_like(found)
    both = [[y, *(torch.autograd.grad(y, leaves, dy.to(y)) if leaves else ())] for y in (found, expected)]
    tolerance = 1e-4 if found.dtype is torch.float32 else 1e-2
    torch.testing.assert_close(*both, rtol=tolerance, atol=tolerance, check_dtype=False)


def like_llama(attend, q, k, v, padding):
    """It copies the shared heads, and writes out one mask for causality and padding."""
    k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).reshape(BATCH, HEADS, LENGTH, SIZE) for x in (k, v))
    positions = torch.arange(LENGTH, device=q.device)
    seen = (positions <= positions[:, None]) & padding[:, None, None]
    return attend(q, k, v, seen.expand(BATCH, 1, -1, -1))


def llama_inputs(device):
    padding = torch.arange(LENGTH, device=device) < torch.tensor([[LENGTH], [5]], device=device)
    return *operands(device, kv_heads=2, requires_grad=True), padding


def test_a_written_out_causal_mask_and_copied_heads_cost_nothing(device, asked):
    assert_trains_alike(like_llama, *llama_inputs(device))
    assert not kernmill.torch.report().pytorch
    assert [(node["op"], node["causal"], "mask" in node["inputs"]) for node in asked] == [
        ("attention", "top_left", True),
        ("attention_grad", "top_left", True),
    ]
    assert not {"clone", "sum"} & set(kernmill.torch.report().kernmill)


def test_a_bias_with_fewer_queries_than_keys(device):
    qkv = operands(device, queries=3)
    bias = torch.randn(HEADS, 3, LENGTH).to(qkv[0])[None]
    assert_trains_alike(lambda attend, *inputs: attend(*inputs), *qkv, bias)
    assert not kernmill.torch.report().pytorch


def mask_of_queries(attend, q, k, v, _):
    """As Transformers makes it where nothing is padded."""
    positions = torch.arange(LENGTH, device=q.device)
    return attend(q, k, v, (positions >= 0)[:, None].expand(BATCH, 1, LENGTH, LENGTH))


def bias_with_heads_last(attend, q, k, v, bias):
    return attend(q, k, v, attn_mask=bias.permute(2, 0, 1)[None])


@pytest.mark.parametrize(("model", "kept"), [(mask_of_queries, set()), (bias_with_heads_last, {"bias"})])
def test_a_mask_that_is_not_dense_along_the_keys(device, asked, model, kept):
    qkv = operands(device, requires_grad=True)
    assert_trains_alike(model, *qkv, torch.randn(LENGTH, LENGTH, HEADS).to(qkv[0]))
    assert not kernmill.torch.report().pytorch
    assert [node["inputs"].keys() & {"mask", "bias"} for node in asked] == [kept, kept]


def test_pytorch_runs_the_same_operators_without_a_daemon(no_daemon):
    assert_trains_alike(like_llama, *llama_inputs("cpu"))


def test_the_log_sum_exp_from_pytorch_is_the_one_that_a_plan_expects():
    q, k, v = operands("cpu", queries=3, kv_heads=2)
    _, lse = torch.ops.kernmill.attention(q, k, v, None, None, "bottom_right", 0.5, True)
    scores = q @ k.repeat_interleave(2, 1).mT * 0.5
    seen = torch.arange(LENGTH) <= torch.arange(3)[:, None] + LENGTH - 3
    torch.testing.assert_close(lse, scores.masked_fill(~seen, -math.inf).logsumexp(-1))


def test_caches_that_grow_by_a_symbol_each_are_one_length(asked, no_daemon):
    def step(q, k, v):
        return sdpa(q, torch.cat([k, q], 2), torch.cat([v, q], 2))

    q, k, v = operands("cpu", queries=1)
    for cache in k, v:
        torch._dynamo.mark_dynamic(cache, 2)
    torch.testing.assert_close(torch.compile(step, backend="kernmill")(q, k, v), step(q, k, v))
    assert len(asked) == 1


LOWEST = torch.finfo(torch.float32).min
CONSTANT_MASKS = {
    "all true": (lambda i, j: (i >= 0) & (j >= 0), None, set()),
    "top left": (lambda i, j: j <= i, "top_left", set()),
    "bottom right": (lambda i, j: j <= i + LENGTH - 5, "bottom_right", set()),
    "causal window": (lambda i, j: (i - j).clamp(min=-1) % 14 < 3, "top_left", {"mask"}),
    "additive": (lambda i, j: (j > i) * LOWEST, "top_left", set()),
    "slopes": (lambda i, j: (j > i) * -2.0, None, {"bias"}),
    "a row that is lowered as a whole": (lambda i, j: (j >= i) * -70000.0, None, {"bias"}),
}


@pytest.mark.parametrize("name", CONSTANT_MASKS)
def test_a_constant_mask_becomes_causality_only_where_that_is_the_same(name, asked, no_daemon):
    make, causal, inputs = CONSTANT_MASKS[name]

    def model(q, k, v):
        return sdpa(q, k, v, make(torch.arange(5)[:, None], torch.arange(LENGTH)))

    qkv = operands("cpu", queries=5)
    torch.testing.assert_close(torch.compile(model, backend="kernmill")(*qkv), model(*qkv))
    [node] = asked
    assert (node.get("causal"), set(node["inputs"]) - set("qkv")) == (causal, inputs)
