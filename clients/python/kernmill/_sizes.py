"""The named sizes of a plan with ranges: their values in a call, and its formulas' values at those."""

import ast
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from kernmill._errors import ArgumentError

Sizes = Mapping[str, int]

_NAME = re.compile(r"\b(?!(?:min|max|ceil_div)\b)[A-Za-z_]\w*")
# No dividend is negative, so Python's division is C's.
_OPERATIONS: dict[object, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    "ceil_div": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
}


@lru_cache(maxsize=4096)
def _tree(formula: str) -> ast.expr:
    # A size may have the name of one of Python's keywords.
    return ast.parse(_NAME.sub(r"_\g<0>", formula), mode="eval").body


def _value(node: ast.expr, sizes: Sizes) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return sizes[name[1:]]
        case ast.UnaryOp(ast.USub(), a):
            return -_value(a, sizes)
        case ast.BinOp(a, symbol, b):
            return _OPERATIONS[type(symbol)](_value(a, sizes), _value(b, sizes))
        case ast.Call(ast.Name(function), [a, b]):
            return _OPERATIONS[function](_value(a, sizes), _value(b, sizes))
    raise ValueError(f"a plan's formula has {ast.unparse(node)}")


def evaluate(value: Any, sizes: Sizes) -> Any:
    """A number, a formula or a list of them, at these sizes."""
    if isinstance(value, list):
        return [evaluate(item, sizes) for item in value]
    return _value(_tree(value), sizes) if isinstance(value, str) else value


def _values_of(bounds: Mapping[str, int]) -> range:
    return range(bounds["min"], bounds["max"] + 1, bounds["multiple_of"])


def _describe(name: str, values: range) -> str:
    multiple = f"a multiple of {values.step} " if values.step > 1 else ""
    return f"{name} must be {multiple}from {values[0]} to {values[-1]}"


def _solutions(formula: str, seen: int, name: str, values: range, known: Sizes) -> range:
    """Those of the values with which a formula that only rises, or only falls, gives `seen`."""

    def at(value: int) -> int:
        return int(evaluate(formula, {**known, name: value}))

    sign = 1 if at(values[0]) <= at(values[-1]) else -1
    first, end = (bisect_left(values, sign * seen + past, key=lambda v: sign * at(v)) for past in (0, 1))
    return values[first:end]


def infer(ranges: Mapping[str, Any], given: Sizes, clues: list[tuple[str, int, str]]) -> dict[str, int]:
    """Each clue is a formula, the number that it must give, and where that was seen."""
    values = {name: _values_of(bounds) for name, bounds in ranges.items()}
    for name, value in given.items():
        if value not in values[name]:
            raise ArgumentError(f"{name} is {value}, but {_describe(name, values[name])}")
    known = dict(given)
    for _ in ranges:
        for formula, seen, place in clues:
            if len(unknown := set(_NAME.findall(formula)) - known.keys()) != 1:
                continue
            name = unknown.pop()
            found = _solutions(formula, seen, name, values[name], known)
            if not found:
                raise ArgumentError(
                    f"{place} is {seen}, but the kernel takes {formula}, and {_describe(name, values[name])}"
                )
            if len(found) == 1:
                known[name] = found[0]
    if missing := ranges.keys() - known.keys():
        name = min(missing)
        raise ArgumentError(f"the arrays do not tell the size {name}; pass it by name, as in {name}=...")
    return known
