"""What each operator gives, in plain NumPy. A function takes the attributes and the inputs by name."""

import numpy as np

from . import attention, quantised, windows
from .expressions import evaluate, number, philox
from .tensors import convert, size_at, sizes_at


def matmul(attributes, a, b):
    a = a.swapaxes(-1, -2) if attributes.get("transpose_a") else a
    b = b.swapaxes(-1, -2) if attributes.get("transpose_b") else b
    return number(a) @ number(b)


def reduce(attributes, **inputs):
    terms = number(evaluate(attributes.get("expr", next(iter(inputs))), inputs))
    axes = tuple(attributes.get("axes", range(terms.ndim)))
    kind, keepdims = attributes.get("reduction", "sum"), attributes.get("keepdims", False)
    if kind == "mean":
        return terms.sum(axes, float, keepdims=keepdims) / np.prod([terms.shape[axis] for axis in axes])
    return getattr(np, kind)(terms, axes, keepdims=keepdims)


def position(attributes, x):
    return getattr(np, attributes["op"])(
        x, attributes.get("axis"), keepdims=attributes.get("keepdims", False)
    )


def cumsum(attributes, x):
    axis = attributes.get("axis", -1)
    x = np.moveaxis(number(x), axis, 0)[:: -1 if attributes.get("reverse") else 1]
    sums = np.cumsum(x, 0) - (x if attributes.get("exclusive") else 0)
    return np.moveaxis(sums[:: -1 if attributes.get("reverse") else 1], 0, axis)


def softmax(attributes, x):
    axis = attributes.get("axis", -1)
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    logarithms = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return logarithms if attributes.get("log") else np.exp(logarithms)


def standardised(attributes, x, axes):
    count = np.prod([x.shape[axis] for axis in axes])
    mean = x.sum(axes, keepdims=True) / count * (attributes["op"] != "rms_norm")
    variance = ((x - mean) ** 2).sum(axes, keepdims=True) / count
    out = (x - mean) / np.sqrt(variance + attributes.get("epsilon", 1e-5))
    return out, {"mean": mean.squeeze(axes), "variance": variance.squeeze(axes)}


def layer_norm(attributes, x, scale=1, bias=0):
    out, statistics = standardised(attributes, x, tuple(range(attributes.get("axis", -1) % x.ndim, x.ndim)))
    return {"out": out * scale + bias, **statistics}


def group_norm(attributes, x, scale=1, bias=0):
    axis = attributes.get("axis", 1)
    first = np.moveaxis(x, axis, 1)
    grouped = windows.split(first, 1, attributes["groups"])
    out, statistics = standardised(attributes, grouped, tuple(range(2, grouped.ndim)))
    last = np.moveaxis(out.reshape(first.shape), 1, -1)
    return {"out": np.moveaxis(last * scale + bias, -1, axis), **statistics}


def batch_norm(attributes, x, scale=1, bias=0, running_mean=None, running_var=None):
    axis = attributes.get("axis", 1)
    last = np.moveaxis(x, axis, -1)
    out, statistics = standardised(attributes, last, tuple(range(x.ndim - 1)))
    if running_mean is not None:
        out = (last - running_mean) / np.sqrt(running_var + attributes.get("epsilon", 1e-5))
    return {"out": np.moveaxis(out * scale + bias, -1, axis), **statistics}


def sliced(attributes, x):
    part = slice(attributes.get("start"), attributes.get("stop"), attributes.get("step"))
    return x[(slice(None),) * (attributes.get("axis", 0) % x.ndim) + (part,)]


def pad(attributes, x):
    pads, mode = attributes["pads"], attributes.get("mode", "constant")
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    value = attributes.get("value", 0)
    if not isinstance(value, int):
        x, value = x.astype(float), float(value)
    padded = np.pad(
        number(x), np.maximum(pads, 0), mode, **({"constant_values": value} if mode == "constant" else {})
    )
    cuts = np.maximum(np.negative(pads), 0)
    return padded[tuple(slice(a, size - b) for (a, b), size in zip(cuts, padded.shape, strict=True))]


def resize(attributes, x):
    mode = attributes.get("mode", "nearest")
    for axis, new in enumerate(attributes["size"]):
        if new is None:
            continue
        old, i = x.shape[axis], np.arange(new)
        if mode != "linear":
            x = x.take(np.floor((i + (0.5 if mode == "nearest_exact" else 0)) * old / new).astype(int), axis)
            continue
        places = (
            np.linspace(0, old - 1, new) if attributes.get("align_corners") else (i + 0.5) * old / new - 0.5
        )
        weights = np.stack([np.interp(places, np.arange(old), unit) for unit in np.eye(old)])
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ weights, -1, axis)
    return x


def resize_gradient(attributes, x, dy):
    for axis, (old, new) in enumerate(zip(x.shape, attributes["size"], strict=True)):
        if new is not None:
            weights = resize(attributes | {"size": [new, None]}, np.eye(old))
            dy = np.moveaxis(np.moveaxis(dy, axis, -1) @ weights, -1, axis)
    return {"dx": dy}


def with_spare_slice(x, index, axis):
    """Gives x a last slice of zeros, and sends the indices that are out of range there."""
    size = x.shape[axis]
    spare = np.zeros_like(x, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    legal = (index >= -size) & (index < size)
    return np.concatenate([x, spare], axis), np.where(legal, index % max(size, 1), size)


def named_places(attributes, x, index):
    axis = attributes.get("axis", 0) % x.ndim
    extended, index = with_spare_slice(x, index, axis)
    places = list(np.indices(index.shape))
    places[axis] = index
    return extended, tuple(places)


def gather(attributes, x, index):
    extended, places = named_places(attributes, x, index)
    return extended[places]


def scatter(attributes, x, index, src):
    extended, places = named_places(attributes, x.astype(np.result_type(number(x), number(src))), index)
    for point in np.ndindex(index.shape):
        place = tuple(coordinates[point] for coordinates in places)
        extended[place] = src[point] + (extended[place] if attributes["op"] == "scatter_add" else 0)
    return extended[tuple(map(slice, x.shape))]


def embedding(attributes, w, index):
    axis = attributes.get("axis", 0) % w.ndim
    return np.take(*with_spare_slice(w, index, axis), axis)


def embedding_gradient(attributes, w, index, dy):
    axis = attributes.get("axis", 0) % w.ndim
    dw, index = with_spare_slice(np.zeros(w.shape), index, axis)
    np.add.at(dw, (slice(None),) * axis + (index,), dy)
    dw = dw[tuple(map(slice, w.shape))]
    if "padding_idx" in attributes:
        dw[(slice(None),) * axis + (attributes["padding_idx"],)] = 0
    return {"dw": dw}


def random(attributes, seed, offset=0):
    shape = attributes["shape"]
    element = np.arange(np.prod(shape, dtype=int)).reshape(shape)

    def uniform(word, bits):
        return (philox(seed.item(), np.asarray(offset).item() + word) >> 32 - bits) / 2**bits

    if attributes.get("distribution") == "normal":
        radius = np.sqrt(-2 * np.log1p(-uniform(2 * element, 24)))
        return radius * np.cos(2 * np.pi * uniform(2 * element + 1, 24))
    dtype = attributes.get("out", {}).get("dtype", attributes.get("dtype"))
    return uniform(element, {"float16": 11, "bfloat16": 8, "float8_e4m3": 4, "float8_e5m2": 3}.get(dtype, 24))


OPERATORS = {
    **{f"conv{n}d{kind}": windows.convolution for n in (1, 2, 3) for kind in ("", "_transpose")},
    **{
        f"conv{n}d{kind}_grad": windows.convolution_gradients
        for n in (1, 2, 3)
        for kind in ("", "_transpose")
    },
    **{f"pool{n}d": windows.pooling for n in (1, 2, 3)},
    **{f"pool{n}d_grad": windows.pooling_gradient for n in (1, 2, 3)},
    "dense": lambda _, x, w, bias=0: number(x) @ number(w).T + bias,
    "matmul": matmul,
    "scaled_matmul": quantised.scaled_matmul,
    "grouped_matmul": quantised.grouped_matmul,
    "attention": attention.attention,
    "attention_grad": attention.attention_gradients,
    "elementwise": lambda attributes, **inputs: evaluate(attributes["expr"], inputs),
    "fill": lambda attributes: np.full(attributes["shape"], attributes["value"]),
    "cast": lambda attributes, x: convert(x, attributes["to"]),
    "random": random,
    "reduce": reduce,
    "argmax": position,
    "argmin": position,
    "cumsum": cumsum,
    "softmax": softmax,
    "layer_norm": layer_norm,
    "rms_norm": layer_norm,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "transpose": lambda attributes, x: x.transpose(attributes["perm"]),
    "reshape": lambda attributes, x: x.reshape(attributes["shape"]),
    "broadcast": lambda attributes, x: np.broadcast_to(x, attributes["shape"]),
    "slice": sliced,
    "concatenate": lambda attributes, **inputs: np.concatenate(
        [inputs[name] for name in attributes["order"]], attributes.get("axis", 0)
    ),
    "pad": pad,
    "resize": resize,
    "resize_grad": resize_gradient,
    "gather": gather,
    "scatter": scatter,
    "scatter_add": scatter,
    "embedding": embedding,
    "embedding_grad": embedding_gradient,
}


def run_operator(node, inputs, sizes):
    """All of its results by name, the first one first."""
    attributes = node | {key: sizes_at(node[key], sizes) for key in ("shape", "pads", "size") if key in node}
    attributes |= {key: size_at(node[key], sizes) for key in ("start", "stop") if key in node}
    if node["op"] == "fill":
        is_special = node["value"] in ("inf", "-inf", "nan")
        value = float(node["value"]) if is_special else size_at(node["value"], sizes)
        attributes["value"] = int(value) if float(value).is_integer() else value
    own = ("a", "b") if node["op"] == "matmul" else ("x", "w", "bias")
    if node["op"].endswith("_matmul"):
        own = ("a", "b", "a_scale", "b_scale", "offsets")
    further = {name: array for name, array in inputs.items() if "epilogue" in node and name not in own}
    results = OPERATORS[node["op"]](
        attributes, **{name: inputs[name] for name in inputs if name not in further}
    )
    results = results if isinstance(results, dict) else {"out": results}
    if "epilogue" in node:
        results = {"out": evaluate(node["epilogue"], further | results)}
    return {name: np.asarray(result) for name, result in results.items()}


def run_graph(graph, inputs, sizes):
    nodes = []

    def value(reference):
        if isinstance(reference, list):
            return nodes[reference[0]][reference[1]]
        return inputs[reference] if isinstance(reference, str) else next(iter(nodes[reference].values()))

    for node in graph["nodes"]:
        results = run_operator(node, {name: value(source) for name, source in node["inputs"].items()}, sizes)
        if "dtype" in node:
            first = next(iter(results))
            results[first] = convert(results[first], node["dtype"])
        nodes.append(results)
    return {name: value(output["value"]) for name, output in graph["outputs"].items()}


def results_of(workload, inputs, sizes):
    """The results that a workload asks for, before they are rounded to their dtypes."""
    with np.errstate(all="ignore"):
        if workload["op"] == "graph":
            return run_graph(workload, inputs, sizes)
        results = run_operator(workload, inputs, sizes)
    usual = ["dx", "dw"] if "dbias" in results else list(results)[:1]
    return {name: results[name] for name in workload.get("outputs", usual)}
