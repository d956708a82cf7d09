"""Chains of kernels that start before the one before has ended, against the races which that allows."""

import numpy as np
import pytest

import kernmill

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)

LAYERS = 4
CALLS = 40
MODULUS = 61


def chain(rows, columns):
    """Each kernel reads what other blocks of the one before it wrote, into memory that the one before that
    read. Large grids follow small ones, and `x` is replaced in place, so that the calls form a chain too."""
    nodes, x = [], "x"

    def add(op, inputs, **attributes):
        nodes.append({"op": op, "inputs": inputs, "dtype": "float16", **attributes})
        return len(nodes) - 1

    for _ in range(LAYERS):
        totals = add("reduce", {"x": x}, axes=[0], keepdims=True, dtype="float32")
        x = add("elementwise", {"x": x, "y": totals}, expr=f"mod(x + y, {MODULUS})")
        x = add("dense", {"x": x, "w": "shuffle"})
        sums = add("reduce", {"x": x}, axes=[1], keepdims=True, dtype="float32")
        x = add("elementwise", {"x": x, "y": sums}, expr=f"mod(2 * x + y, {MODULUS})")
    inputs = {"x": [rows, columns], "shuffle": [columns, columns]}
    return {"op": "graph", "dtype": "float16", "inputs": inputs, "nodes": nodes, "outputs": {"x": x}}


def after_calls(x, order, calls):
    """On whole numbers, so that every rounding is exact."""
    x = x.long()
    for _ in range(calls * LAYERS):
        x = ((x + x.sum(0, keepdim=True)) % MODULUS)[:, order]
        x = (2 * x + x.sum(1, keepdim=True)) % MODULUS
    return x.half()


@pytest.mark.parametrize("shape", [(8, 64), (200, 512), (4096, 768)], ids=str)
@pytest.mark.parametrize("way", ["one by one", "in the runner's graph", "under capture"])
def test_a_chain_gives_what_its_kernels_give_in_turn(daemon, backend, shape, way):
    torch = pytest.importorskip("torch")
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("dependent launch needs sm_90")
    random = np.random.default_rng(0)
    order = torch.tensor(random.permutation(shape[1]), device="cuda")
    shuffle = torch.eye(shape[1], dtype=torch.half, device="cuda")[order]
    start = torch.tensor(random.integers(0, MODULUS, shape), dtype=torch.half, device="cuda")
    kernel = kernmill.Client(daemon.url, max_kernels=0).compile(chain(*shape), device=backend, tune="off")
    assert "dependent_launch" in kernel.plan["requires"]
    assert all(launch["dependent"] for launch in kernel.plan["launches"])

    x = start.clone()
    if way == "under capture":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(CALLS // 4):
                kernel(x, shuffle)
        for _ in range(4):
            graph.replay()
    elif way == "in the runner's graph":
        torch.cuda._sleep(10_000_000)  # So that the calls queue up, and then run with no gaps.
        for _ in range(CALLS):
            kernel(x, shuffle)
    else:
        # A kernel's first call is never a graph.
        client = kernmill.Client(daemon.url, max_kernels=0)
        fresh = [client.compile(chain(*shape), device=backend, tune="off") for _ in range(CALLS)]
        torch.cuda._sleep(100_000_000)
        for each in fresh:
            each(x, shuffle)
    assert torch.equal(x, after_calls(start, order, CALLS))
