"""Turns one ATen graph, forward or backward, into a function."""

import operator
import re
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch._functorch.aot_autograd import make_boxed_func

from kernmill._errors import DaemonError, Error
from kernmill._runner import Options, to_json
from kernmill.torch._daemon import Daemon, is_final, is_users_mistake, reason_for
from kernmill.torch._host import HostProgram
from kernmill.torch._nodes import Node, example_of, is_item, is_tensor, tensors_in
from kernmill.torch._packing import is_part, offset_of, whole_of
from kernmill.torch._plan import Plan
from kernmill.torch._report import Report, is_reported, label_of, record
from kernmill.torch._schedule import Segment, schedule
from kernmill.torch._translation import Translation
from kernmill.torch._workload import Workload

# How often the operators that the daemon refused are taken out, and the rest is asked for again.
_MAX_ROUNDS = 4
_REQUESTS_AT_ONCE = 16
_SHORTEST_SEARCH_S = 1


class CompiledGraph:
    """Asks for its plans at once, and can be called once `finish` has waited for them. So the backward
    graph is translated while the daemon works on the forward one."""

    def __init__(self, module: Any, daemon: Daemon, options: Options, *, is_backward: bool) -> None:
        self._boxed_call = True  # To AOTAutograd: it takes a list of arguments, which it empties.
        self.module = module
        self._compilation: _Compilation | None = None
        with self._falling_back():
            self._compilation = _Compilation(module, daemon, options, is_backward)

    def finish(self) -> None:
        if self._compilation:
            with self._falling_back():
                self._function = self._compilation.finish()

    def __call__(self, arguments: list[Any]) -> Any:
        return self._function(arguments)

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        """A fault of ours must not stop a model that PyTorch can run."""
        try:
            yield
        except (Error, Warning):
            raise
        except Exception as failure:  # noqa: BLE001
            reason = f"its graph's translation failed with {type(failure).__name__}: {failure}"
            warnings.warn(f"PyTorch runs what Kernmill cannot: {reason}", RuntimeWarning, stacklevel=2)
            nodes = [
                node for node in self.module.graph.nodes if node.op == "call_function" and is_reported(node)
            ]
            record(Report(pytorch=Counter((label_of(node), reason) for node in nodes)))
            self.module.recompile()
            self._function = make_boxed_func(self.module.forward)


class _Compilation:
    def __init__(self, module: Any, daemon: Daemon, options: Options, is_backward: bool) -> None:
        self._translation = Translation(module)
        self._daemon, self._options, self._is_backward = daemon, options, is_backward
        self._start()

    def finish(self) -> Callable[[list[Any]], Any]:
        self._wait()
        for _ in range(_MAX_ROUNDS):
            if not self._withdraw_refused():
                break
            self._start()
            self._wait()
        self._report()
        return self._program()

    def _start(self) -> None:
        steps = schedule(self._translation, is_backward=self._is_backward)
        nodes = sum(len(step.nodes) for step in steps if isinstance(step, Segment))
        self._steps = [
            self._plan(step, share=len(step.nodes) / max(nodes, 1)) if isinstance(step, Segment) else step
            for step in steps
        ]
        # Like layers have one workload. Only the first is a miss, and the others then find it cached.
        self._alike: dict[str, list[Plan]] = {}
        for step in self._steps:
            if isinstance(step, Plan) and step.workload.json["outputs"]:
                self._alike.setdefault(to_json(step.workload.json), []).append(step)
        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "kernmill")
        self._requests = [pool.submit(_fetch, plans) for plans in self._alike.values()]
        pool.shutdown(wait=False)

    def _plan(self, segment: Segment, share: float) -> Plan:
        """A graph's plans share its budget."""
        options = self._options
        if (budget := options.budget_s) is not None:
            options = options._replace(budget_s=max(budget * share, min(budget, _SHORTEST_SEARCH_S)))
        return Plan(Workload(self._translation, segment), self._daemon, options)

    def _wait(self) -> None:
        for request in self._requests:
            request.result()
        for first, *_ in self._alike.values():
            if first.failure and is_users_mistake(first.failure):
                raise first.failure

    def _withdraw_refused(self) -> bool:
        """So that one operator does not take a whole model with it. False if nothing was refused."""
        reasons = {
            _signature(self._culprit(first.workload, first.failure)): reason_for(first.failure)
            for first, *_ in self._alike.values()
            if isinstance(first.failure, DaemonError)
            and is_final(first.failure)
            and first.workload.segment.nodes
        }
        for node in self._translation.nodes if reasons else ():
            if self._translation.is_computed(node) and not is_item(node) and _signature(node) in reasons:
                self._translation.withdraw(node, reasons[_signature(node)])
        return bool(reasons)

    def _culprit(self, workload: Workload, refusal: DaemonError) -> Node:
        """The node that the daemon names, or else the last of the shortest start that it refuses."""
        nodes = workload.segment.nodes
        named = re.match(r"/workload/nodes/(\d+)", refusal.pointer)
        if named and (origin := workload.origins[int(named[1])]) in nodes:
            return origin.args[0] if is_item(origin) else origin
        operators = [node for node in nodes if not is_item(node)]

        def is_refused(count: int) -> bool:
            chosen = set(operators[: count + 1])
            start = Segment([node for node in nodes if (node.args[0] if is_item(node) else node) in chosen])
            plan = Plan(Workload(self._translation, start), self._daemon, self._options._replace(tune="off"))
            plan.fetch()
            return plan.failure is not None

        return operators[bisect_left(range(len(operators) - 1), True, key=is_refused)]

    def _report(self) -> None:
        report = Report()
        for step in self._steps:
            if not isinstance(step, Plan):
                if is_reported(step):
                    report.pytorch[label_of(step), self._translation.reasons[step]] += 1
            elif step.failure is None:
                report.kernmill += step.operators
            else:
                reason = reason_for(step.failure)
                report.pytorch.update({(name, reason): count for name, count in step.operators.items()})
                if not is_final(step.failure):
                    self._daemon.warn(step.failure)
        record(report)

    def _program(self) -> Callable[[list[Any]], Any]:
        graph = self._translation.module.graph
        program = HostProgram(self._translation, graph.find_nodes(op="placeholder"))

        def operand(node: Node) -> Any:
            """An argument has been checked by Dynamo's guards, and the runner looks again."""
            return program.value(node) if node.op == "placeholder" else program.settled(node)

        for step in self._steps:
            if not isinstance(step, Plan):
                program.run(step)
                continue
            workload = step.workload
            if workload.json["outputs"]:
                sizes = tuple(map(program.symbol, step.symbols))
                whole = next((operand(whole_of(node)) for node in workload.inputs if is_part(node)), None)
                inputs = [offset_of(node) if is_part(node) else operand(node) for node in workload.inputs]
                outputs = program.call(step, sizes, whole, *inputs)
                for position, node in enumerate(workload.outputs):
                    program.define(node, program.call(operator.getitem, outputs, position))
                for value, target in workload.in_place.items():
                    program.define(value, program.value(target))
        return program.finish(torch.fx.map_arg(graph.output_node().args[0], operand))


def _fetch(plans: list[Plan]) -> None:
    for plan in plans:
        plan.fetch()


def _signature(node: Node) -> str:
    """What the daemon refuses of one node, it would refuse of another with the same."""

    def described(operand: Node) -> Any:
        example = example_of(operand)
        return (example.dtype, example.shape) if is_tensor(operand) else len(tensors_in(example))

    return f"{node.target}{torch.fx.map_arg((node.args, node.kwargs), described)}"
