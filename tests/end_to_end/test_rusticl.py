"""A second OpenCL implementation. Mesa's says that a block may have 1024 threads, and allows a kernel 32."""

import numpy as np
import pytest

from harness import Daemon
from workloads import vector_add_with

MESA = {"OCL_ICD_VENDORS": "rusticl.icd", "RUSTICL_ENABLE": "llvmpipe", "RUSTICL_DEVICE_TYPE": "gpu"}
RNG = np.random.default_rng(11)
X, W = RNG.standard_normal((70, 300), np.float32), RNG.standard_normal((40, 300), np.float32)


@pytest.fixture(scope="module")
def mesa(tmp_path_factory):
    """Launches with the same driver as the daemon's."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in MESA.items():
            patch.setenv(name, value)
        daemon = Daemon(
            "--listen", "127.0.0.1:0", "--data", tmp_path_factory.mktemp("mesa"), "--devices", "opencl"
        )
        [device] = daemon.get("/v1/devices")["devices"]
        assert device["name"].startswith("llvmpipe")
        yield daemon
        assert daemon.stop() == 0


@pytest.mark.parametrize(
    ("attributes", "inputs", "expected"),
    [
        ({"op": "dense"}, {"x": X, "w": W}, X @ W.T),
        ({"op": "elementwise", "expr": "tanh(x)"}, {"x": X}, np.tanh(X)),
        ({"op": "reduce"}, {"x": X}, X.sum()),
        ({"op": "softmax"}, {"x": X}, np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        ({"op": "transpose", "perm": [1, 0]}, {"x": X}, X.T),
    ],
    ids=["dense", "elementwise", "reduce", "softmax", "transpose"],
)
def test_an_operator_gets_a_right_plan_within_two_attempts(mesa, attributes, inputs, expected):
    workload = {**attributes, "inputs": {name: list(array.shape) for name, array in inputs.items()}}
    before = mesa.get("/v1/stats")["trials"]
    mesa.compile(workload)
    assert mesa.get("/v1/stats")["trials"] - before <= 2
    np.testing.assert_allclose(mesa.run(workload, "opencl", inputs), expected, rtol=1e-4, atol=1e-4)


def test_a_users_kernel_compiles_and_runs_in_confined_workers(mesa):
    workload = vector_add_with('#include "sum.h"\n  if (i < n) out[i] = SUM(a[i], b[i]);\n')
    workload["headers"] = {"sum.h": "#define SUM(a, b) ((a) + (b))\n"}
    mesa.compile(workload)
    a, b = RNG.random((2, 4096), np.float32)
    np.testing.assert_array_equal(mesa.run(workload, "opencl", {"a": a, "b": b}), a + b)
