"""The workloads of workloads.json as PyTorch runs them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Workload = dict[str, Any]
Tensors = dict[str, torch.Tensor]
Peer = Callable[[Tensors], tuple[torch.Tensor, ...]]

FUNCTIONS = {"relu": torch.relu, "gelu": functional.gelu, "silu": functional.silu, "pow": torch.pow}


def _compiled(expression: str, names: list[str]) -> Callable[[Tensors], torch.Tensor]:
    """These expressions are Python's too."""
    function = eval(f"lambda {', '.join(names)}: {expression}", dict(FUNCTIONS))
    return lambda tensors: function(*[tensors[name] for name in names])


def _convolution(workload: Workload) -> Peer:
    op = workload["op"]
    to_logical, to_memory = (
        ((0, 3, 1, 2), (0, 2, 3, 1)) if workload.get("layout") == "nhwc" else [(0, 1, 2, 3)] * 2
    )
    stride, padding = (
        value if isinstance(value, list) else [value] * 2
        for value in (workload.get("stride", 1), workload.get("padding", 0))
    )
    geometry = (stride, padding, [1, 1], op == "conv2d_transpose", [0, 0], workload.get("groups", 1))

    def run(tensors: Tensors) -> tuple[torch.Tensor, ...]:
        x, w = tensors["x"].permute(to_logical), tensors["w"].permute(to_logical)
        if "dy" in tensors:
            dy = tensors["dy"].permute(to_logical)
            results = torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, [True, True, False])[:2]
        else:
            results = [torch.convolution(x, w, tensors.get("bias"), *geometry)]
        return tuple(result.permute(to_memory) for result in results)

    return run


def _operator(workload: Workload) -> Peer:
    if workload["op"].startswith("conv2d"):
        return _convolution(workload)
    names = list(workload["inputs"])
    terms = _compiled(workload.get("expr", names[0]), names)
    reduction = getattr(torch, workload.get("reduction", "sum"))
    window = [workload.get(name) for name in ("kernel", "stride", "padding")]
    operators: dict[str, Callable[[Tensors], torch.Tensor]] = {
        "dense": lambda t: functional.linear(t["x"], t["w"], t.get("bias")),
        "matmul": lambda t: t["a"] @ (t["b"].mT if workload.get("transpose_b") else t["b"]),
        "elementwise": terms,
        "reduce": lambda t: reduction(terms(t), workload["axes"]),
        "softmax": lambda t: t["x"].softmax(-1),
        "layer_norm": lambda t: functional.layer_norm(t["x"], t["scale"].shape, t["scale"], t["bias"]),
        "rms_norm": lambda t: functional.rms_norm(t["x"], t["scale"].shape, t["scale"], 1e-5),
        "pool2d": lambda t: functional.max_pool2d(t["x"], *window),
        "transpose": lambda t: t["x"].permute(workload["perm"]).contiguous(),
    }
    operator = operators[workload["op"]]
    return lambda tensors: (operator(tensors),)


def eager(workload: Workload) -> Peer:
    operator = _operator(workload)
    if "epilogue" not in workload:
        return operator
    epilogue = _compiled(workload["epilogue"], [*workload["inputs"], "out"])
    return lambda tensors: (epilogue({**tensors, "out": operator(tensors)[0]}),)


def peers(workload: Workload) -> list[Peer]:
    """Eager mode, and `torch.compile` unless the workload is one call of cuDNN or cuBLAS."""
    function = eager(workload)
    if workload["op"].startswith(("conv2d", "dense", "matmul")) and "epilogue" not in workload:
        return [function]
    torch.compiler.reset()
    return [function, torch.compile(function, dynamic=False)]
