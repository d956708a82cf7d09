"""Translations of ATen's operators into Kernmill's. Importing a module registers its own."""

from kernmill.torch._aten import (
    attention,
    indexing,
    layers,
    movement,
    pointwise,
    quantised,
    reductions,
    windows,
)
from kernmill.torch._aten.registry import arguments_of, translation_for

__all__ = [
    "arguments_of",
    "attention",
    "indexing",
    "layers",
    "movement",
    "pointwise",
    "quantised",
    "reductions",
    "translation_for",
    "windows",
]
