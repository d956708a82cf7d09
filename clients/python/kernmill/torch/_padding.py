"""Aligns the rows of a wide layer's gradient, such as that of a vocabulary with 50,257 words."""

from collections import defaultdict
from typing import Any

import torch

from kernmill.torch._nodes import FULL_ALIGNMENT, Node, add_traced, example_of, last_argument, name_of

aten = torch.ops.aten

_MIN_WIDTH = 1024


def pad_odd_rows(graph: Any) -> None:
    """Both of a layer's products read its gradient. Each would make an aligned copy or load slowly, whereas
    the kernel that computes the gradient can pad it for next to nothing."""
    readers: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for product in graph.find_nodes(op="call_function", target=aten.mm.default):
        for operand in product.all_input_nodes:
            readers[operand.args[0] if _is_transpose(operand) else operand].append((product, operand))
    for matrix, uses in readers.items():
        if len(uses) < 2 or not (padding := _padding_for(example_of(matrix))):
            continue
        last = last_argument(graph) if matrix.op == "placeholder" else matrix
        with graph.inserting_before(last.next):
            padded = add_traced(graph, aten.constant_pad_nd.default, matrix, [0, padding])
            rows = add_traced(graph, aten.slice.Tensor, padded, 1, 0, example_of(matrix).shape[1])
            columns = add_traced(graph, aten.t.default, rows)
        for product, operand in uses:
            product.replace_input_with(operand, rows if operand is matrix else columns)
        for user in list(matrix.users):
            if name_of(user) == "sum":  # The bias's gradient.
                user.replace_input_with(matrix, rows)
            elif _is_transpose(user) and not user.users:
                graph.erase_node(user)


def _is_transpose(node: Node) -> bool:
    return node.target is aten.t.default


def _padding_for(matrix: Any) -> int:
    width = matrix.shape[1]
    if matrix.layout is not torch.strided or not isinstance(width, int) or width < _MIN_WIDTH:
        return 0
    step = matrix.stride(1)
    return -width % (FULL_ALIGNMENT // matrix.element_size()) if isinstance(step, int) and step == 1 else 0
