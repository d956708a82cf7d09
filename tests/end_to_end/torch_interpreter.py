"""Runs the back end's workloads in NumPy, so that a translation can be checked without compiling a kernel.

The daemon still reads each workload, and refuses what it would refuse of a real request.
"""

import json
import os
from contextlib import contextmanager
from unittest import mock
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import torch

from kernmill import DaemonError
from kernmill.torch import _daemon
from regions.oracle import results_of
from regions.tensors import convert, sizes_at


class Interpreter:
    """Stands in for the native runner."""

    def __init__(self, workload):
        self.workload = workload
        self.sizes = tuple(workload.get("ranges", ()))

    def run(self, inputs, outputs, sizes, whole=None):
        tensors = {
            name: whole.narrow(0, x, *described["shape"]) if isinstance(x, int) else x
            for (name, described), x in zip(self.workload["inputs"].items(), inputs, strict=True)
        }
        arrays = {}
        for name, tensor in tensors.items():
            described = self.workload["inputs"][name]
            assert list(tensor.shape) == sizes_at(described["shape"], sizes)
            steps = zip(tensor.shape, tensor.stride(), sizes_at(described["strides"], sizes), strict=True)
            assert not tensor.numel() or all(size == 1 or found == wanted for size, found, wanted in steps)
            wide = {torch.bool: torch.bool}.get(tensor.dtype, torch.int64)
            arrays[name] = tensor.to(torch.float64 if tensor.is_floating_point() else wide, copy=True).numpy(
                force=True
            )
        tensors |= zip(self.workload["outputs"], outputs, strict=False)
        for name, result in results_of(self.workload, arrays, sizes).items():
            tensor = tensors[name]
            assert np.shape(result) == tensor.shape
            tensor.data.copy_(torch.from_numpy(np.array(convert(result, str(tensor.dtype)[6:]))))


@contextmanager
def interpreting():
    """Yields the workloads that are asked for meanwhile."""
    asked = []

    def runner(_, workload, device, options):
        asked.append(workload)
        body = json.dumps({"workload": workload, "cached_only": True, "features": ["ranges"]}).encode()
        try:
            urlopen(os.environ["KERNMILL_URL"] + "/v1/compile", body).close()
        except HTTPError as refusal:
            if (problem := json.load(refusal))["code"] != "not_cached":
                raise DaemonError(refusal.code, problem) from None
        return Interpreter(workload)

    with mock.patch.object(_daemon.Daemon, "runner", runner):
        yield asked
