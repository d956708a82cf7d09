"""Random graphs in which each output fits one kernel."""

from dataclasses import dataclass

from . import random_operators
from .dice import plus
from .tensors import FLOATS

# Names of tensors may be any text, also that of a plan's own scratch.
OUTPUT_NAMES = ["y", "model.0/out", "scratch", "partial", '*/ "é"']


@dataclass
class Value:
    reference: object
    shape: list
    is_exact: bool = False


class Graph:
    def __init__(self, dice):
        self.dice, self.inputs, self.nodes = dice, {}, []

    def input(self, tensor, name="in"):
        name = f"{name}.{len(self.inputs)}"
        self.inputs[name] = tensor
        return Value(name, tensor["shape"], is_exact=True)

    def node(self, op, attributes, result_shape, is_exact=False, /, **inputs):
        references = {name: value.reference for name, value in inputs.items()}
        self.nodes.append({"op": op, **attributes, "inputs": references})
        return Value(len(self.nodes) - 1, result_shape, is_exact)

    def source(self, shape):
        """An input, perhaps behind a view, a lookup or a rounding."""
        dice = self.dice
        kind = (
            dice.choice(["plain"] * 5 + ["transposed", "rounded", "looked up", "sliced"])
            if shape
            else "plain"
        )
        if kind == "transposed":
            x = self.input(dice.tensor(shape[::-1]))
            return self.node("transpose", {"perm": list(range(len(shape)))[::-1]}, shape, True, x=x)
        if kind == "rounded":
            return self.node(
                "elementwise",
                {"expr": "a * 0.5", "dtype": dice.choice(FLOATS)},
                shape,
                True,
                a=self.input(dice.tensor(shape)),
            )
        if kind == "looked up":
            w = self.input(dice.tensor([dice.size(9), shape[-1]]))
            index = self.input(random_operators.index_tensor(dice, shape[:-1]), "index")
            return self.node("embedding", {}, shape, True, w=w, index=index)
        if kind == "sliced":
            start = dice.choice([1, 8])
            x = self.input(dice.tensor([*shape[:-1], plus(shape[-1], start)]))
            return self.node("slice", {"axis": -1, "start": start}, shape, True, x=x)
        return self.input(dice.tensor(shape))

    def combine(self, whole, *others):
        """An expression of these values, the first of which has its shape, and perhaps of a new one."""
        values = [whole, *others]
        if self.dice.chance():
            values.append(self.source(self.dice.broadcastable(whole.shape)))
        named = dict(zip("abcde", values, strict=False))
        expr = self.dice.real(list(named), [name for name, value in named.items() if value.is_exact])
        return self.node("elementwise", {"expr": expr}, whole.shape, **named)

    def move(self, x):
        op = self.dice.choice(list(random_operators.MOVEMENTS))
        attributes, shape = random_operators.MOVEMENTS[op](self.dice, x.shape)
        return self.node(op, attributes, shape, x.is_exact, x=x)

    def reduce(self, x, axes, kinds, keepdims):
        shape = [
            1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes
        ]
        attributes = {"axes": axes, "keepdims": keepdims, "reduction": self.dice.choice(kinds)}
        return self.node("reduce", attributes, shape, a=x)

    def finish(self, *results):
        names = self.dice.sample(OUTPUT_NAMES, len(results))
        outputs = {name: {"value": result.reference} for name, result in zip(names, results, strict=True)}
        return {"op": "graph", "inputs": self.inputs, "nodes": self.nodes, "outputs": outputs}


def pointwise(dice, _kind):
    graph = Graph(dice)
    values = [graph.source(dice.shape(dice.randint(1, 3)))]
    for _ in range(dice.randint(2, 4)):
        last = values[-1]
        if dice.chance(0.15):
            shape = [*last.shape[:-1], plus(last.shape[-1], last.shape[-1])]
            values.append(
                graph.node(
                    "concatenate", {"axis": -1, "order": ["b", "a"]}, shape, a=last, b=graph.combine(last)
                )
            )
        else:
            values.append(graph.move(last) if dice.chance() else graph.combine(last))
    return graph.finish(values[-1], *dice.sample(values[:-1], dice.randint(0, 2)))


def rows(dice, _kind):
    """Reductions over the same axes, each of which may read those before it."""
    graph = Graph(dice)
    shape = dice.shape(dice.randint(2, 3))
    last = len(shape) - 1
    axes = [last] if dice.chance(0.7) else sorted(dice.sample(range(len(shape)), dice.randint(1, last)))
    wholes, statistics = [graph.source(shape)], []
    if len(axes) == 1 and dice.chance(0.3):
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        statistics.append(graph.node("argmax", {"axis": axes[0], "keepdims": True}, kept, x=wholes[0]))
    for _ in range(dice.randint(1, 3)):
        x = graph.combine(dice.choice(wholes[-2:]))
        if len(axes) == 1 and dice.chance(0.25):
            wholes.append(graph.node("softmax", {"axis": axes[0], "log": dice.chance()}, shape, x=x))
        elif axes == [last] and dice.chance(0.3):
            wholes.append(graph.node("layer_norm", {"epsilon": 0.1}, shape, x=x))
            statistics.append(Value([wholes[-1].reference, dice.choice(["mean", "variance"])], shape[:-1]))
        else:
            statistics.append(graph.reduce(x, axes, ["mean", "mean", "max", "min"], keepdims=True))
            wholes.append(graph.combine(x, statistics[-1]))
    if dice.chance(0.4):
        # A norm's results add up to 0, which would leave nothing but rounding errors to compare.
        squares = graph.node("elementwise", {"expr": "a * a"}, shape, a=wholes[-1])
        statistics.append(graph.reduce(squares, axes, ["sum"], dice.chance()))
    extras = dice.sample(statistics, min(len(statistics), dice.randint(1, 2)))
    return graph.finish(*extras, *wholes[-1:] if not extras or dice.chance(0.8) else [])


def columns(dice, _kind):
    """Sums down the columns beside a pointwise result, as in a bias's gradient."""
    graph = Graph(dice)
    shape = dice.shape(dice.randint(2, 3))
    x = graph.combine(graph.source(shape))
    axes = list(range(len(shape) - 1)) if dice.chance(0.8) else [0, len(shape) - 1]
    sums = [
        graph.reduce(terms, axes, ["sum"], False) for terms in (x, graph.combine(x))[: dice.randint(1, 2)]
    ]
    if dice.chance(0.3):
        sums.append(graph.node("softmax", {}, shape, x=x))  # This one needs a launch of its own.
    return graph.finish(x, *sums)


def contraction(dice, _kind):
    graph = Graph(dice)
    if dice.chance(0.35):
        attributes, kernel, pixels, arranged = random_operators.images(dice, "conv2d")
        given, made = (dice.fixed_size(min(dice.elements**0.4, 48)) for _ in range(2))
        x, w = arranged(dice.size(4), given, pixels), arranged(made, given, kernel)
        shape = random_operators.forward_shape("conv2d", attributes, x=x, w=w)
        out = graph.node(
            "conv2d", attributes, shape, x=graph.input(dice.tensor(x)), w=graph.input(dice.tensor(w))
        )
    else:
        m, n, k = (dice.size(dice.elements**0.5) for _ in range(3))
        out = graph.node("matmul", {}, [m, n], a=graph.source([m, k]), b=graph.source([k, n]))
    finished = graph.combine(graph.combine(out))
    if dice.chance(0.25):
        attributes, shape = random_operators.transposed(dice, finished.shape)
        finished = graph.node("transpose", attributes, shape, x=finished)
    return graph.finish(finished, *[out] if dice.chance(0.3) else [])


def scan_or_scatter(dice, _kind):
    graph = Graph(dice)
    shape = dice.shape(dice.randint(1, 2))
    x, axis = graph.combine(graph.source(shape)), dice.randrange(len(shape))
    if dice.chance():
        out = graph.node("cumsum", {"axis": axis, "reverse": dice.chance()}, shape, x=x)
    else:
        index = graph.input(random_operators.index_tensor(dice, shape), "index")
        out = graph.node(
            dice.choice(["scatter", "scatter_add"]),
            {"axis": axis},
            shape,
            x=graph.source(shape),
            index=index,
            src=x,
        )
    # Long sums are large, and a function that flattens them would leave their error out of proportion.
    return graph.finish(
        graph.node("elementwise", {"expr": "a * 0.5 + b"}, shape, a=out, b=graph.source(shape))
    )


MAKERS = {
    f"graph_{maker.__name__}": maker for maker in (pointwise, rows, columns, contraction, scan_or_scatter)
}
