#!/usr/bin/env python3
"""Prints the table of docs/performance.md on views, fused graphs and indexing, on one CUDA device.

The method is that of versus_pytorch.py. The peer is the better of eager mode and torch.compile.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from fresh_daemon import fresh_daemon
from torch.nn import functional
from versus_pytorch import replay_us

import kernmill

Json = dict[str, Any]


class Case(NamedTuple):
    name: str
    workload: Json  # Without its inputs.
    inputs: dict[str, torch.Tensor]
    peer: Callable[..., torch.Tensor | tuple[torch.Tensor, ...]]  # Gives the results in the plan's order.


def floats(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def indices(count: int, *shape: int) -> torch.Tensor:
    return torch.randint(count, shape, device="cuda")


def node(op: str, inputs: Json, **attributes: object) -> Json:
    return {"op": op, "inputs": inputs, **attributes}


def graph(*nodes: Json, **outputs: object) -> Json:
    return {"op": "graph", "nodes": nodes, "outputs": outputs}


def views() -> Iterator[Case]:
    yield Case(
        "masked scale, 8192x4096",
        {"op": "elementwise", "expr": "where(keep, x * 0.5, 0)"},
        {"keep": floats(8192, 4096) > 0, "x": floats(8192, 4096)},
        lambda keep, x: torch.where(keep, x * 0.5, 0),
    )
    yield Case(
        "a + b.T, 4096x4096",
        {"op": "elementwise", "expr": "a + b"},
        {"a": floats(4096, 4096), "b": floats(4096, 4096).t()},
        lambda a, b: a + b,
    )
    qkv = floats(16, 512, 3, 12, 64).permute(2, 0, 3, 1, 4)
    yield Case(
        "q k.T of heads viewed in 16x512x2304",
        {"op": "matmul", "transpose_b": True},
        {"a": qkv[0], "b": qkv[1]},
        lambda a, b: a @ b.mT,
    )
    yield Case(
        "conv3d 8x16x28x28x64, 128x3x3x3x64",
        {"op": "conv3d", "layout": "ndhwc", "padding": 1},
        {"x": floats(8, 16, 28, 28, 64), "w": floats(128, 3, 3, 3, 64) / 40},
        lambda x, w: functional.conv3d(x.movedim(4, 1), w.movedim(4, 1), padding=1).movedim(1, 4),
    )


def fused() -> Iterator[Case]:
    yield Case(
        "residual and layer norm, 16384x1024",
        graph(
            node("elementwise", {"a": "a", "b": "b"}, expr="a + b"),
            node("layer_norm", {"x": 0, "scale": "g"}),
            sum=0,
            y=1,
        ),
        {"a": floats(16384, 1024), "b": floats(16384, 1024), "g": floats(1024)},
        lambda a, b, g: (a + b, functional.layer_norm(a + b, [1024], g)),
    )
    yield Case(
        "softmax's gradient, 49152x512",
        graph(
            node("reduce", {"dy": "dy", "y": "y"}, expr="dy * y", axes=1, keepdims=True),
            node("elementwise", {"dy": "dy", "y": "y", "s": 0}, expr="y * (dy - s)"),
            dx=1,
        ),
        {"dy": floats(49152, 512), "y": floats(49152, 512).softmax(1)},
        lambda dy, y: y * (dy - (dy * y).sum(1, keepdim=True)),
    )
    yield Case(
        "relu's and its bias's gradients, 8192x3072",
        graph(
            node("elementwise", {"dy": "dy", "y": "y"}, expr="where(y > 0, dy, 0)"),
            node("reduce", {"x": 0}, axes=0),
            dbias=1,
            dx=0,
        ),
        {"dy": floats(8192, 3072), "y": floats(8192, 3072)},
        lambda dy, y: (torch.where(y > 0, dy, 0).sum(0), torch.where(y > 0, dy, 0)),
    )
    yield Case(
        "group_norm 16x320x64x64, 32 groups",
        {"op": "group_norm", "groups": 32},
        {"x": floats(16, 320, 64, 64), "scale": floats(320), "bias": floats(320)},
        lambda x, scale, bias: functional.group_norm(x, 32, scale, bias),
    )
    yield Case(
        "batch_norm 32x256x28x28",
        {"op": "batch_norm"},
        {"x": floats(32, 256, 28, 28), "scale": floats(256), "bias": floats(256)},
        lambda x, scale, bias: functional.batch_norm(x, None, None, scale, bias, training=True),
    )
    yield Case(
        "batch_norm 32x28x28x256, channels last",
        {"op": "batch_norm", "axis": 3},
        {"x": floats(32, 28, 28, 256), "scale": floats(256), "bias": floats(256)},
        lambda x, scale, bias: functional.batch_norm(x.movedim(3, 1), None, None, scale, bias, True).movedim(
            1, 3
        ),
    )


def indexing() -> Iterator[Case]:
    table = {"w": floats(50257, 768, dtype=torch.float32), "index": indices(50257, 16, 1024)}
    yield Case("embedding 16x1024 of 50257x768", {"op": "embedding"}, table, lambda w, index: w[index])
    yield Case(
        "its gradient",
        {"op": "embedding_grad"},
        table | {"dy": floats(16, 1024, 768, dtype=torch.float32)},
        lambda w, index, dy: torch.zeros_like(w).index_add_(0, index.flatten(), dy.flatten(0, 1)),
    )
    yield Case(
        "concatenate 3 of 32x128x28x28",
        {"op": "concatenate", "axis": 1, "order": ["a", "b", "c"]},
        {name: floats(32, 128, 28, 28) for name in "abc"},
        lambda a, b, c: torch.cat([a, b, c], 1),
    )
    yield Case(
        "reflecting pad, 16x64x128x128",
        {"op": "pad", "mode": "reflect", "pads": [[0, 0], [0, 0], [1, 1], [1, 1]]},
        {"x": floats(16, 64, 128, 128)},
        lambda x: functional.pad(x, [1] * 4, "reflect"),
    )
    yield Case(
        "bilinear resize of 16x64x64x64 to 128x128",
        {"op": "resize", "mode": "linear", "size": [None, None, 128, 128]},
        {"x": floats(16, 64, 64, 64)},
        lambda x: functional.interpolate(x, [128, 128], mode="bilinear"),
    )
    yield Case(
        "argmax 256x50257", {"op": "argmax", "axis": 1}, {"x": floats(256, 50257)}, lambda x: x.argmax(1)
    )
    yield Case(
        "cumsum 4096x4096",
        {"op": "cumsum"},
        {"x": floats(4096, 4096, dtype=torch.float32)},
        lambda x: x.cumsum(1),
    )
    image = floats(32, 64, 112, 112)
    pooled, where = functional.max_pool2d(image, 3, 2, 1, return_indices=True)
    yield Case(
        "pool2d_grad 32x64x112x112, stride 2",
        {"op": "pool2d_grad", "kernel": 3, "stride": 2, "padding": 1},
        {"x": image, "dy": pooled, "indices": where},
        lambda x, dy, indices: torch.ops.aten.max_pool2d_with_indices_backward(
            dy, x, [3, 3], [2, 2], [1, 1], [1, 1], False, indices
        ),
    )


def described(tensor: torch.Tensor) -> Json:
    return {
        "shape": tensor.shape,
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "strides": tensor.stride(),
    }


def as_tuple(results: torch.Tensor | tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def race(client: kernmill.Client, case: Case, budget_s: float) -> tuple[float, ...]:
    """The peer's microseconds, and the speeds of the first answer and of the tuned one."""
    inputs = {name: described(tensor) for name, tensor in case.inputs.items()}
    dtype = next(each["dtype"] for each in inputs.values() if "float" in each["dtype"])
    workload = case.workload | {"dtype": dtype, "inputs": inputs}
    peers = [partial(peer, **case.inputs) for peer in (case.peer, torch.compile(case.peer, dynamic=False))]
    peer = min(peers, key=partial(replay_us, repeats=10))
    exact = {name: each.float() if each.is_floating_point() else each for name, each in case.inputs.items()}

    def speed(kernel: kernmill.Kernel) -> float:
        read = {buffer["name"] for buffer in kernel.plan["buffers"]}
        ours = partial(kernel, **{name: each for name, each in case.inputs.items() if name in read})
        for result, expected in zip(as_tuple(ours()), as_tuple(case.peer(**exact)), strict=True):
            spread = 2e-3 * expected.std().item() if expected.is_floating_point() else 0
            torch.testing.assert_close(
                result.to(expected.dtype), expected, rtol=2e-3 * bool(spread), atol=spread
            )
        return statistics.median(replay_us(peer, 10) / replay_us(ours, 10) for _ in range(3))

    first = speed(client.compile(workload, device="cuda", tune="off"))
    return (
        replay_us(peer, 10),
        first,
        speed(client.compile(workload, device="cuda", tune="wait", budget_s=budget_s)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=2, help="seconds for each tune")
    parser.add_argument("--only", default="", help="a part of the names to run")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    print("| workload | PyTorch, µs | first answer | tuned |\n| --- | --: | --: | --: |")
    with fresh_daemon() as daemon:
        client = kernmill.Client(daemon.url)
        for case in (
            case for group in (views, fused, indexing) for case in group() if args.only in case.name
        ):
            print(
                "| {} | {:.1f} | {:.2f} | {:.2f} |".format(case.name, *race(client, case, args.budget)),
                flush=True,
            )
    print(f"\n{torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
