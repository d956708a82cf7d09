"""Attention that a graph spells out, against NumPy. KERNMILL_CASES sets how many spellings are drawn."""

import os
import random

import numpy as np
import pytest

import kernmill
from regions.check import check

BATCH, GROUPS, REPEATS, QUERIES, KEYS, SIZE = 2, 2, 2, 33, 48, 16
HEADS = GROUPS * REPEATS
# Some hide whole rows, whose softmax is NaN, or with a finite number their mean.
MASKS = [
    ("where(mask, x, -inf)", [BATCH, 1, QUERIES, 1]),
    ("x + where(mask, 0, -inf)", [BATCH, 1, 1, KEYS]),
    ("where(index(-1) < index(-2) && mask, x, -inf)", [KEYS]),
    ("where(mask, x, -1e30)", [QUERIES, 1]),
    ("3 * tanh(x / 3) + mask * index(1)", [HEADS, 1, KEYS]),
]


class Spelling:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.inputs, self.nodes = {}, []
        stack = self.random.choice([[BATCH, HEADS], [BATCH * HEADS]])
        self.inputs["q"] = [BATCH, QUERIES, HEADS, SIZE]
        q = self.reshape(self.add("transpose", "q", perm=[0, 2, 1, 3]), *stack, QUERIES, SIZE)
        k, v = (self.repeated(name, stack) for name in "kv")
        is_turned = self.random.random() < 0.5
        if is_turned:
            k = self.add("transpose", k, perm=[*range(len(stack)), len(stack) + 1, len(stack)])
        scores = self.add("matmul", {"a": self.scaled(q), "b": self.scaled(k)}, transpose_b=not is_turned)
        scores = self.reshape(self.scaled(scores), BATCH, HEADS, QUERIES, KEYS)
        expr, shape = MASKS[seed % len(MASKS)]
        self.inputs["mask"] = {"shape": shape, "dtype": "bool"}
        weights = self.add("softmax", self.add("elementwise", {"x": scores, "mask": "mask"}, expr=expr))
        if seed % 2:
            weights = self.add("elementwise", weights, expr="where(isnan(x), 0, x)")
        self.result = self.add("matmul", {"a": self.reshape(weights, *stack, QUERIES, KEYS), "b": v})
        if seed % 3 == 0:
            heads = self.reshape(self.result, BATCH, HEADS, QUERIES, SIZE)
            self.result = self.reshape(
                self.add("transpose", heads, perm=[0, 2, 1, 3]), BATCH, QUERIES, HEADS * SIZE
            )

    def add(self, op, inputs, **attributes):
        self.nodes.append(
            {"op": op, "inputs": inputs if isinstance(inputs, dict) else {"x": inputs}} | attributes
        )
        return len(self.nodes) - 1

    def reshape(self, x, *shape):
        return self.add("reshape", x, shape=shape)

    def scaled(self, x):
        return self.add("elementwise", x, expr=self.random.choice(["x", "x / 2", "-0.7 * x"]))

    def repeated(self, name, stack):
        self.inputs[name] = [BATCH, GROUPS, 1, KEYS, SIZE]
        return self.reshape(
            self.add("broadcast", name, shape=[BATCH, GROUPS, REPEATS, KEYS, SIZE]), *stack, KEYS, SIZE
        )

    def workload(self):
        outputs = {"y": {"value": self.result, "dtype": "float32"}}
        return {"op": "graph", "inputs": self.inputs, "nodes": self.nodes, "outputs": outputs}


def operators_of(plan):
    return {node["op"] for region in plan["regions"] for node in region["workload"]["nodes"]}


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERNMILL_CASES", "2"))))
def test_a_random_spelling_becomes_attention_and_keeps_its_results(daemon, backend, seed):
    plan = check(daemon.url, backend, Spelling(seed).workload())
    assert operators_of(plan) & {"attention", "softmax", "matmul"} == {"attention"}
    assert "attention" in [node["op"] for node in plan["regions"][-1]["workload"]["nodes"]], (
        "its result is copied"
    )


def test_a_float16_bias_swallows_the_scores_of_a_row_that_it_hides_wholly(daemon):
    nodes = [
        {"op": "matmul", "inputs": {"a": "q", "b": "k"}, "transpose_b": True},
        {"op": "elementwise", "inputs": {"x": 0, "bias": "bias"}, "expr": "x / 8 + bias"},
        {"op": "softmax", "inputs": {"x": 1}},
        {"op": "matmul", "inputs": {"a": 2, "b": "v"}},
    ]
    shapes = {"q": [2, QUERIES, SIZE], "k": [2, KEYS, SIZE], "v": [2, KEYS, SIZE], "bias": [2, 1, KEYS]}
    workload = {"op": "graph", "dtype": "float16", "inputs": shapes, "outputs": {"y": 3}}
    kernel = kernmill.Client(daemon.url).compile(
        workload | {"nodes": [node | {"dtype": "float16"} for node in nodes]}, tune="off"
    )
    assert "attention" in operators_of(kernel.plan)
    q, k, v = (
        np.random.default_rng(seed).standard_normal(shapes[name]).astype(np.float16)
        for seed, name in enumerate("qkv")
    )
    y = kernel(q=q, k=k, v=v, bias=np.full(shapes["bias"], np.finfo(np.float16).min))
    np.testing.assert_allclose(y, v.astype(float).mean(1, keepdims=True).repeat(QUERIES, 1), atol=1e-3)


def test_a_bias_at_which_the_references_bounds_nearly_overflow(daemon, backend):
    nodes = [
        {"op": "matmul", "inputs": {"a": "q", "b": "k"}, "transpose_b": True},
        {"op": "elementwise", "inputs": {"s": 0, "m": "m"}, "expr": "s * 0.35355339 + where(m, 0, -1e9)"},
        {"op": "softmax", "inputs": {"x": 1}},
        {"op": "matmul", "inputs": {"a": 2, "b": "v"}},
    ]
    inputs = {name: [2, 2, 8, 8] for name in "qkv"} | {"m": {"shape": [2, 1, 8, 1], "dtype": "bool"}}
    workload = {"op": "graph", "inputs": inputs, "nodes": nodes, "outputs": {"o": 3}}
    plan = kernmill.Client(daemon.url).compile(workload, device=backend, tune="off").plan
    assert any("attention" in launch["kernel"] for launch in plan["launches"])
