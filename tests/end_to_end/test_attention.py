"""Attention and its gradient against NumPy. KERNMILL_CASES sets how many random cases are drawn."""

import os

import ml_dtypes
import numpy as np
import pytest

import kernmill
from kernmill import _operators
from regions import launcher
from regions.check import fetch
from regions.tensors import Tensor

TOLERANCES = {np.float32: 3e-5, np.float16: 2e-3, ml_dtypes.bfloat16: 1.6e-2}
CAP = 3.0


@pytest.fixture(autouse=True)
def own_daemon(daemon, monkeypatch):
    monkeypatch.setattr(_operators, "_client", lambda: kernmill.Client(daemon.url))


def assert_close(found, expected, tolerance):
    scale = np.sqrt(np.mean(expected[np.isfinite(expected)] ** 2)) if np.isfinite(expected).any() else 0
    np.testing.assert_allclose(found.astype(float), expected, rtol=tolerance, atol=tolerance * scale)


class Case:
    """Random arrays and keywords, with what they mean in float64."""

    def __init__(self, seed, client, dtypes=tuple(TOLERANCES)):
        self.random = random = np.random.default_rng(seed)
        self.dtype = dtypes[seed % len(dtypes)]
        batch, kv_heads, self.group = random.integers(1, 4, 3).tolist()
        queries, keys = int(random.integers(1, random.choice([9, 100]))), int(random.integers(2, 150))
        size, value_size = random.choice([5, 16, 64, 80, 256], 2).tolist()
        self.shape = (batch, kv_heads * self.group, queries, keys)
        self.q = self.heads(batch, queries, kv_heads * self.group, size)
        self.k, self.v = (
            self.heads(batch, keys, kv_heads, size),
            self.heads(batch, keys, kv_heads, value_size),
        )
        self.scale = size**-0.5
        self.keywords = {"tune": "off"}
        self.draw_masks()
        self.draw_weights(client)

    def heads(self, *shape):
        """A view of what a projection leaves."""
        return self.random.standard_normal(shape).astype(self.dtype).transpose(0, 2, 1, 3)

    def sometimes(self):
        return self.random.random() < 0.45

    def draw_masks(self):
        batch, _, queries, keys = self.shape
        lengths = np.full(batch, keys)
        if self.sometimes():
            self.keywords["key_lengths"] = lengths = self.random.integers(keys // 2, keys + 1, batch)
            for row, length in enumerate(lengths):
                self.k[row, :, length:] = self.v[row, :, length:] = np.nan
        lengths, query, key = lengths.reshape(-1, 1, 1, 1), np.arange(queries)[:, None], np.arange(keys)
        self.distance = query + lengths - queries - key
        self.visible = np.broadcast_to(key < lengths, self.shape).copy()
        self.keywords["causal"] = causal = [False, "top_left", "bottom_right"][self.random.integers(3)]
        if causal:
            self.visible &= key <= query if causal == "top_left" else self.distance >= 0
        if self.sometimes():
            self.keywords["visible"] = "position - index(3) < 40"
            self.visible &= self.distance < 40
        if self.sometimes():
            self.keywords["mask"] = self.random.random((batch, 1, queries, keys)) < 0.6
            self.visible &= self.keywords["mask"]

    def draw_weights(self, client):
        self.bias, self.kept = np.zeros(self.shape), np.ones(self.shape)
        self.is_capped = self.sometimes()
        if self.is_capped:
            slopes = self.random.random((self.shape[1], 1, 1)).astype(np.float32) / 8
            score = f"{CAP} * tanh(score / {CAP}) - slopes * abs(position - index(3))"
            self.keywords |= {"score": score, "slopes": slopes}
            self.bias -= slopes * abs(self.distance)
        if self.sometimes():
            bias = self.random.standard_normal(self.shape[1:]).astype(self.dtype)
            bias[self.random.random(bias.shape) < 0.2] = -np.inf
            self.keywords["bias"] = bias
            self.bias += bias.astype(float)
        if self.sometimes():
            self.keywords |= {"dropout": 0.25, "seed": 7, "offset": 3}
            workload = {"op": "random", "inputs": {"seed": [], "offset": []}, "shape": self.shape}
            self.kept = (client.compile(workload, tune="off")(np.array(7), np.array(3)) >= 0.25) / 0.75

    def results(self, dy, y=None, rounds=False):
        """out, lse, dq, dk and dv. The gradients start from `y` as it was rounded. With `rounds`, the scores'
        gradient is rounded to the operands' dtype, as it is on its way into the tensor cores."""
        q, dy = self.q.astype(float), dy.astype(float)
        k, v = (np.nan_to_num(x.astype(float)).repeat(self.group, 1) for x in (self.k, self.v))
        scores, slope = q @ k.mT * self.scale, 1
        if self.is_capped:
            scores, slope = CAP * np.tanh(scores / CAP), slope / np.cosh(scores / CAP) ** 2
        scores = np.where(self.visible, scores + self.bias, -np.inf)
        lse = np.logaddexp.reduce(scores, -1)
        p = np.exp(scores - np.where(np.isfinite(lse), lse, 0)[..., None])
        out = (p * self.kept) @ v
        mean = (dy * (out if y is None else y.astype(float))).sum(-1, keepdims=True)
        ds = p * (self.kept * (dy @ v.mT) - mean) * slope
        ds = (ds.astype(self.dtype).astype(float) if rounds else ds) * self.scale

        def by_group(x):
            return x.reshape(x.shape[0], -1, self.group, *x.shape[2:]).sum(2)

        return out, lse, ds @ k, by_group(ds.mT @ q), by_group((p * self.kept).mT @ dy)


def check_case(case, families=()):
    """`families` are those of the plans so far, where the client records them."""
    tensors = case.q, case.k, case.v
    out, lse = kernmill.attention(*tensors, outputs=("out", "lse"), **case.keywords)
    dy = case.random.standard_normal(out.shape).astype(case.dtype)
    gradients = kernmill.attention_grad(*tensors, out, lse, dy, **case.keywords)
    rounds = "mma_attention_gradient" in families[-1:]
    for found, expected in zip((out, lse, *gradients), case.results(dy, out, rounds), strict=True):
        assert_close(found, expected, TOLERANCES[found.dtype.type])
    again = kernmill.attention_grad(*tensors, out, lse, dy, **case.keywords)
    assert [x.tobytes() for x in again] == [x.tobytes() for x in gradients]


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERNMILL_CASES", "1"))))
def test_random_cases_and_their_gradients(daemon, seed):
    check_case(Case(seed, kernmill.Client(daemon.url)))


class PlainClient(kernmill.Client):
    """Asks for plans with no features, and so for none of Hopper's kernels, and launches them itself."""

    def __init__(self, daemon):
        super().__init__(daemon.url)
        self.daemon, self.families = daemon, []

    def compile(self, workload, **options):
        for described in workload["inputs"].values():
            if described.get("strides", ()) is None:
                del described["strides"]
        plan = self.daemon.compile(workload, device="cuda", features=[])["plan"]
        self.families.append(plan["config"]["family"])
        names = {launch["binary"] for launch in plan["launches"]}
        binaries = {name: fetch(f"{self.daemon.url}/v1/binaries/{name}") for name in names}
        tensors = {buffer["name"]: Tensor.described(buffer, None, {}) for buffer in plan["buffers"]}

        def run(*arrays):
            contents = {name: np.zeros(tensor.bytes, np.uint8) for name, tensor in tensors.items()}
            for name, array in zip(workload["inputs"], arrays, strict=True):
                raw = tensors[name].elements(contents[name])
                raw[...] = array.view(raw.dtype)
            after = launcher.run(plan, binaries, contents, {})
            results = workload.get("outputs", ("dq", "dk", "dv"))
            return [tensors[name].elements(after[name]).view(tensors[name].dtype) for name in results]

        return run


def test_random_cases_by_mma_sync(daemon, monkeypatch):
    """The smallest of them may go to the portable kernels."""
    client = PlainClient(daemon)
    if not any(device.get("compute_capability", 0) >= 80 for device in client.devices()):
        pytest.skip("this machine has no CUDA device of sm_80 or later")
    monkeypatch.setattr(_operators, "_client", lambda: client)
    monkeypatch.setattr(_operators, "_kernel", _operators._kernel.__wrapped__)
    for seed in range(int(os.environ.get("KERNMILL_CASES", "8"))):
        check_case(Case(seed, kernmill.Client(daemon.url), (np.float16, ml_dtypes.bfloat16)), client.families)
    assert set(client.families) - {"simt_attention", "simt_attention_gradient"} == {
        "mma_attention",
        "mma_attention_gradient",
    }


def plain_attention(q, k, v):
    weights = np.exp(q.astype(float) @ k.mT / np.sqrt(q.shape[-1]))
    return weights @ v / weights.sum(-1, keepdims=True)


def test_tiles_that_are_wholly_hidden_are_skipped():
    """A product with any of their values would be NaN."""
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 384, 8), np.float32)
    v[:, :, :128] = v[:, :, 256:] = np.nan
    out = kernmill.attention(q, k, v, visible="index(3) >= 128", mask=np.arange(384) < 256, tune="off")
    assert_close(out, plain_attention(q, k[:, :, 128:256], v[:, :, 128:256]), 3e-5)


def test_bad_lengths_and_pages_read_nothing_that_is_not_theirs():
    random = np.random.default_rng(0)
    q = random.standard_normal((4, 2, 1, 16), np.float32)
    # Pages hold their tokens first, and page 0 is no sequence's.
    k, v = random.standard_normal((2, 9, 8, 1, 16), np.float32).transpose(0, 1, 3, 2, 4)
    k[0] = v[0] = np.nan
    table = np.array([[3, 1, 0], [2, 5, 8], [4, -1, 9], [0, 0, 0]], np.int32)
    lengths = np.array([11, 2**31 - 1, 24, -5], np.int32)
    out = kernmill.attention(q, k, v, page_table=table, key_lengths=lengths, tune="off")
    for row, length in enumerate([11, 24, 24]):
        keys, values = (
            np.concatenate([x[page] if 0 <= page < 9 else np.zeros_like(x[0]) for page in table[row]], 1)
            for x in (k, v)
        )
        assert_close(out[row], plain_attention(q[row], keys[:, :length], values[:, :length]), 3e-5)
    assert not out[3].any()


def test_a_graph_reads_heads_from_a_projection_and_writes_them_for_the_next(daemon):
    def heads(name, start):
        return [
            {
                "name": f"{name}0",
                "op": "slice",
                "inputs": {"x": "x"},
                "axis": 2,
                "start": start,
                "stop": start + 32,
            },
            {"name": f"{name}1", "op": "reshape", "inputs": {"x": f"{name}0"}, "shape": [2, "T", 2, 16]},
            {"name": name, "op": "transpose", "inputs": {"x": f"{name}1"}, "perm": [0, 2, 1, 3]},
        ]

    nodes = [
        *heads("q", 0),
        *heads("k", 32),
        *heads("v", 64),
        {"name": "a", "op": "attention", "inputs": {"q": "q", "k": "k", "v": "v"}},
        {
            "name": "gated",
            "op": "elementwise",
            "inputs": {"a": "a", "gate": "q"},
            "expr": "a * sigmoid(gate)",
        },
        {"name": "turned", "op": "transpose", "inputs": {"x": "gated"}, "perm": [0, 2, 1, 3]},
        {"name": "joined", "op": "reshape", "inputs": {"x": "turned"}, "shape": [2, "T", 32]},
        {"name": "y", "op": "dense", "inputs": {"x": "joined", "w": "w"}},
    ]
    workload = {"op": "graph", "ranges": {"T": [17, 32]}, "inputs": {"x": [2, "T", 96], "w": [8, 32]}}
    kernel = kernmill.Client(daemon.url).compile(
        workload | {"nodes": nodes, "outputs": {"y": "y"}}, tune="off"
    )
    fused = [node["op"] for node in kernel.plan["regions"][0]["workload"]["nodes"]]
    assert (fused.count("slice"), fused[-2:]) == (3, ["attention", "elementwise"])
    random = np.random.default_rng(0)
    w = random.standard_normal((8, 32), np.float32)
    for length in 17, 29:
        x = random.standard_normal((2, length, 96), np.float32)
        q, k, v = x.reshape(2, length, 3, 2, 16).transpose(2, 0, 3, 1, 4)
        gated = plain_attention(q, k, v) / (1 + np.exp(-q))
        assert_close(kernel(x, w), gated.transpose(0, 2, 1, 3).reshape(2, length, 32) @ w.T, 3e-5)
