"""Random workloads of one operator. Each function gives the attributes and the inputs."""

import numpy as np

from . import oracle
from .attention import random_attention
from .dice import ANY_DTYPE, plus, times
from .quantised import random_product
from .tensors import FLOATS, INTEGERS


def with_epilogue(dice, workload, shape):
    if dice.chance(0.4):
        return workload
    further = {
        name: dice.tensor(dice.broadcastable(shape), dice.choice([None, None, "bool", "int8"]))
        for name in ("p", "q")
        if dice.chance(0.4)
    }
    return workload | {
        "inputs": workload["inputs"] | further,
        "epilogue": dice.real(["out", *further], list(further)),
    }


def images(dice, op):
    """The attributes of a window, an image's pixels, and a function that puts a shape in the layout."""
    rank = int(op[4])
    kernel = [dice.randint(1, 3) for _ in range(rank)]
    attributes = {
        "stride": [dice.choice([1, 1, 2, 3]) for _ in kernel],
        "dilation": [dice.choice([1, 1, 1, 2]) for _ in kernel],
    }
    attributes["padding"] = [dice.randint(0, size // 2) for size in kernel * dice.choice([1, 2])]
    pixels = [
        (size - 1) * step + dice.fixed_size((dice.elements / 64) ** (1 / rank))
        for size, step in zip(kernel, attributes["dilation"], strict=True)
    ]
    if dice.chance():
        return attributes, kernel, pixels, lambda count, channels, rest: [count, channels, *rest]
    attributes["layout"] = ["nwc", "nhwc", "ndhwc"][rank - 1]
    return attributes, kernel, pixels, lambda count, channels, rest: [count, *rest, channels]


def forward_shape(op, attributes, **shapes):
    """Whatever the batch."""
    arrays = {name: np.zeros([0, *shape[1:]] if name == "x" else shape) for name, shape in shapes.items()}
    out = oracle.run_operator(attributes | {"op": op.removesuffix("_grad")}, arrays, {})["out"]
    return [shapes["x"][0], *out.shape[1:]]


def convolution(dice, op):
    attributes, kernel, pixels, arranged = images(dice, op)
    groups = attributes["groups"] = dice.choice([1, 1, 1, 2, 8])
    given, made = (dice.fixed_size(min(dice.elements**0.4, 64 // groups**2)) for _ in range(2))
    x = arranged(dice.size(5), given * groups, pixels)
    w = arranged(made * groups, given, kernel)
    if "transpose" in op:
        w = arranged(given * groups, made, kernel)
        attributes["output_padding"] = [dice.randrange(stride) for stride in attributes["stride"]]
    out = forward_shape(op, attributes, x=x, w=w)
    inputs = {"x": dice.tensor(x), "w": dice.tensor(w)}
    if op.endswith("grad"):
        attributes |= dice.some(outputs=dice.sample(["dx", "dw", "dbias"], dice.randint(1, 3)))
        return attributes | {"inputs": inputs | {"dy": dice.tensor(out)}}
    return with_epilogue(
        dice, attributes | {"inputs": inputs | dice.some(bias=dice.tensor([made * groups]))}, out
    )


def pooling(dice, op):
    attributes, kernel, pixels, arranged = images(dice, op)
    attributes |= {"kernel": kernel, "mode": dice.choice(["max", "avg"]), "ceil_mode": dice.chance()}
    is_max = attributes["mode"] == "max"
    if not is_max:
        attributes |= {"dilation": 1, "count_include_pad": dice.chance()}
    x = arranged(dice.size(4), dice.fixed_size(16), pixels)
    if op.endswith("grad"):
        out = forward_shape(op, attributes, x=x)
        indices = {"indices": {"shape": out, **dice.layout(out, dice.choice(["int64", "int32"]))}}
        return attributes | {"inputs": {"x": x, "dy": dice.tensor(out)} | (indices if is_max else {})}
    if is_max:
        attributes |= dice.some(outputs=dice.choice([["indices"], ["out", "indices"]]))
    return attributes | {
        "inputs": {"x": dice.tensor(x, dice.choice([None, None, None, "int16"]) if is_max else None)}
    }


def product(dice, op):
    m, n, k = (dice.size(dice.elements**0.5) for _ in range(3))
    stack = [dice.size(3) for _ in range(dice.choice([0, 0, 1, 2]))]
    dtype = dice.choice(INTEGERS) if dice.chance(0.15) else None
    if op == "dense":
        inputs = {"x": dice.tensor([*stack, m, k], dtype), "w": dice.tensor([n, k], dtype)}
        workload = {"inputs": inputs | dice.some(bias=dice.tensor([n], dtype))}
    else:
        workload = {"transpose_a": dice.chance(), "transpose_b": dice.chance()}
        a = [*stack, *([k, m] if workload["transpose_a"] else [m, k])]
        b = [*dice.broadcastable(stack), *([n, k] if workload["transpose_b"] else [k, n])]
        workload["inputs"] = {"a": dice.tensor(a, dtype), "b": dice.tensor(b, dtype)}
    return workload if dtype else with_epilogue(dice, workload, [*stack, m, n])


def elementwise(dice, _op):
    shape = dice.shape(dice.randint(0, 4))
    names = ["a", "b", "c"][: dice.randint(1, 3)]
    on_integers = dice.chance(0.3)
    choices = INTEGERS if on_integers else [None] * 20 + ANY_DTYPE
    inputs = {
        name: dice.tensor(shape if name == "a" else dice.broadcastable(shape), dice.choice(choices))
        for name in names
    }
    expr = dice.integer(names) if on_integers else dice.real(names, names)
    if shape and dice.chance(0.2):
        expr = f"where(index({dice.axis(len(shape))}) <= index({dice.axis(len(shape))}) + 1, {expr}, 2)"
    return {"inputs": inputs, "expr": expr}


def reduce(dice, op):
    workload = elementwise(dice, op)
    rank = len(workload["inputs"]["a"]["shape"])
    if rank and dice.chance(0.85):
        workload["axes"] = dice.sample(range(rank), dice.randint(1, rank))
    # A float32 mean of large integers would cancel.
    kinds = ["sum", "max", "min"] + ["mean"] * ("." in workload["expr"])
    return workload | {"reduction": dice.choice(kinds), "keepdims": dice.chance()}


def along_an_axis(dice, op):
    shape = dice.shape(dice.randint(1, 3))
    x = dice.tensor(shape, None if op == "softmax" or dice.chance() else dice.choice(ANY_DTYPE))
    flags = {"softmax": ["log"], "cumsum": ["reverse", "exclusive"]}.get(op, ["keepdims"])
    axis = {"axis": dice.axis(len(shape))} if dice.chance(0.8) else {}
    return {"inputs": {"x": x}, **axis, **{flag: dice.chance() for flag in flags}}


def norm(dice, op):
    shape = dice.shape(dice.randint(2, 4))
    axis = dice.randrange(1, len(shape))
    workload = {"axis": axis, "epsilon": dice.choice([0.01, 0.5])}
    if op == "group_norm":
        workload["groups"] = dice.choice([1, 2, 4])
        shape[axis] = workload["groups"] * dice.fixed_size(8)
    covered = shape[axis:] if op in ("layer_norm", "rms_norm") else [shape[axis]]
    inputs = {"x": dice.tensor(shape)} | dice.some(scale=dice.tensor(covered), bias=dice.tensor(covered))
    if op == "batch_norm" and dice.chance(0.3):
        inputs |= {"running_mean": dice.tensor(covered), "running_var": dice.tensor(covered)}
    elif op != "rms_norm":
        workload |= dice.some(outputs=dice.sample(["out", "mean", "variance"], dice.randint(1, 3)))
    return workload | {"inputs": inputs}


def transposed(dice, shape):
    perm = dice.sample(range(len(shape)), len(shape))
    return {"perm": perm}, [shape[axis] for axis in perm]


def reshaped(dice, shape):
    sizes = dice.sample(shape, len(shape)) if dice.chance(0.3) else list(shape)
    if len(sizes) > 1 and dice.chance(0.7):
        axis = dice.randrange(len(sizes) - 1)
        sizes[axis : axis + 2] = [times(*sizes[axis : axis + 2])]
    if isinstance(sizes[-1], int) and sizes[-1] % 2 == 0 and dice.chance():
        sizes[-1:] = [2, sizes[-1] // 2]
    return {"shape": sizes}, sizes


def repeated(dice, shape):
    sizes = [dice.size(3)] * dice.randint(0, 1) + [dice.size(3) if size == 1 else size for size in shape]
    return {"shape": sizes}, sizes


def sliced(dice, shape):
    axis = dice.randrange(len(shape))
    size, step = shape[axis], dice.choice([1, 1, 2, 3, -1, -2])
    if isinstance(size, str):
        bounds, count = {}, f"ceil_div({size}, {abs(step)})"
    else:
        bounds = dice.some(start=dice.randint(-size - 1, size), stop=dice.randint(-size - 1, size + 1))
        bounds = bounds if range(size)[bounds.get("start") : bounds.get("stop") : step] else {}
        count = len(range(size)[bounds.get("start") : bounds.get("stop") : step])
    return {"axis": axis, "step": step, **bounds}, [*shape[:axis], count, *shape[axis + 1 :]]


def padded(dice, shape):
    mode = dice.choice(["constant", "constant", "reflect", "replicate", "circular"])
    pads = []
    for size in shape:
        least = size if isinstance(size, int) else 1
        most = min(3, least - 1) if mode == "reflect" else 3
        cut = -1 if least > 2 and mode != "circular" else 0
        pads.append([dice.randint(cut, most), dice.randint(cut, most)] if dice.chance() else [0, 0])
    value = dice.some(value=dice.choice([1, -3])) if mode == "constant" else {}
    return {"mode": mode, "pads": pads, **value}, [
        plus(size, sum(pad)) for size, pad in zip(shape, pads, strict=True)
    ]


def resized(dice, shape):
    changes = [
        axis for axis, size in enumerate(shape) if isinstance(size, int) and size < 500 and dice.chance(0.7)
    ][-3:]
    sizes = [dice.randint(1, 2 * size) if axis in changes else None for axis, size in enumerate(shape)]
    return {"size": sizes, "mode": dice.choice(["nearest", "nearest_exact"])}, [
        new or old for new, old in zip(sizes, shape, strict=True)
    ]


# Each gives the attributes and the result's shape.
MOVEMENTS = {
    "transpose": transposed,
    "reshape": reshaped,
    "broadcast": repeated,
    "slice": sliced,
    "pad": padded,
    "resize": resized,
}


def movement(dice, op):
    shape = dice.shape(dice.randint(1, 4))
    attributes, _ = MOVEMENTS[op](dice, shape)
    dtype = dice.choice(ANY_DTYPE)
    if op == "resize" and dtype in FLOATS and dice.chance(0.8):
        attributes |= {"mode": "linear", "align_corners": dice.chance()}
    if "value" in attributes and dtype in FLOATS:
        attributes["value"] = dice.choice([0.75, "-inf", "nan"])
    return attributes | {"inputs": {"x": dice.tensor(shape, dtype)}}


def resize_grad(dice, _op):
    shape = dice.shape(dice.randint(1, 4))
    attributes, new_shape = resized(dice, shape)
    if dice.chance(0.7):
        attributes |= {"mode": "linear", "align_corners": dice.chance()}
    return attributes | {"inputs": {"x": dice.tensor(shape), "dy": dice.tensor(new_shape)}}


def cast(dice, _op):
    return {
        "inputs": {"x": dice.tensor(dice.shape(dice.randint(1, 3)), dice.choice(ANY_DTYPE))},
        "to": dice.choice(ANY_DTYPE),
    }


def fill(dice, _op):
    value = dice.choice([0, -3, 0.3, 1e10, "-inf", "nan", dice.size(50)])
    return {"inputs": {}, "shape": dice.shape(dice.randint(0, 3)), "value": value}


def random(dice, _op):
    inputs = {"seed": dice.choice([[], [1]])} | dice.some(offset={"shape": [], "dtype": "uint8"})
    return {
        "inputs": inputs,
        "shape": dice.shape(dice.randint(1, 3)),
        "distribution": dice.choice(["uniform", "normal"]),
    }


def concatenate(dice, _op):
    shape = dice.shape(dice.randint(1, 3))
    axis, dtype = dice.randrange(len(shape)), dice.choice(ANY_DTYPE)
    names = ["a", "b", "c"][: dice.randint(1, 3)]
    lengths = [shape[axis], dice.size(24), dice.choice([0, 1, 8])]
    inputs = {
        name: dice.tensor([*shape[:axis], length, *shape[axis + 1 :]], dtype)
        for name, length in zip(names, lengths, strict=False)
    }
    return {
        "inputs": inputs,
        "axis": axis,
        "order": dice.sample(names, len(names)) + names[: dice.randint(0, 1)],
    }


def index_tensor(dice, shape):
    return dice.tensor(shape, dice.choice(["int64", "int64", "int32", *INTEGERS]))


def indexed(dice, op):
    shape = dice.shape(dice.randint(1, 3))
    axis = dice.randrange(len(shape))
    covered = [
        dice.randint(1, size) if isinstance(size, int) and dice.chance(0.3) else size for size in shape
    ]
    covered[axis] = dice.size(dice.elements ** (1 / len(shape)))
    dtype = dice.float_dtype() if dice.chance(0.7) else dice.choice(INTEGERS)
    inputs = {"x": dice.tensor(shape, dtype), "index": index_tensor(dice, covered)}
    if op != "gather":
        inputs["src"] = dice.tensor([plus(size, dice.choice([0, 0, 1])) for size in covered], dtype)
    return {"inputs": inputs, "axis": axis}


def embedding(dice, op):
    w = [dice.size(dice.elements**0.45) for _ in range(dice.choice([1, 2, 2, 2]))]
    index = [dice.size(dice.elements**0.25) for _ in range(dice.choice([0, 1, 2, 2]))]
    axis = dice.choice([0, 0, len(w) - 1])
    inputs = {"w": dice.tensor(w), "index": index_tensor(dice, index)}
    if op == "embedding":
        return {"inputs": inputs, "axis": axis}
    inputs["dy"] = dice.tensor(w[:axis] + index + w[axis + 1 :])
    return {"inputs": inputs, "axis": axis} | dice.some(padding_idx=dice.choice([0, -1]))


MAKERS = {
    **{op: convolution for op in oracle.OPERATORS if op.startswith("conv")},
    **{op: pooling for op in oracle.OPERATORS if op.startswith("pool")},
    **dict.fromkeys(["dense", "matmul"], product),
    **dict.fromkeys(["scaled_matmul", "grouped_matmul"], random_product),
    **dict.fromkeys(["attention", "attention_grad"], random_attention),
    **dict.fromkeys(["softmax", "cumsum", "argmax", "argmin"], along_an_axis),
    **dict.fromkeys(["layer_norm", "rms_norm", "group_norm", "batch_norm"], norm),
    **dict.fromkeys(MOVEMENTS, movement),
    **dict.fromkeys(["gather", "scatter", "scatter_add"], indexed),
    **dict.fromkeys(["embedding", "embedding_grad"], embedding),
    **{
        maker.__name__: maker for maker in (elementwise, reduce, cast, fill, random, concatenate, resize_grad)
    },
}
