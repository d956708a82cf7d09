"""Models with int8 and int4 weights give the right results, and read those weights as they are packed."""

import ml_dtypes
import numpy as np
import pytest

import kernmill
from onnx_files import MICROSOFT, Network, assert_agrees, onnx_runtime
from onnx_suite import interpret

ROWS, COLUMNS, K, BLOCK = 4, 2048, 1024, 32
KINDS = {"int8": np.int8, "uint8": np.uint8, "int4": ml_dtypes.int4, "uint4": ml_dtypes.uint4}


def integers(net, dtype, shape):
    limits = ml_dtypes.iinfo(KINDS[dtype])
    return net.random.integers(limits.min, limits.max + 1, shape).astype(KINDS[dtype])


def dequantised_product(net, dtype, k_axis, block_size, has_zeros, k=K, columns=COLUMNS):
    def shape(length):
        return (length, columns) if k_axis == 0 else (columns, length)

    groups = shape(-(-k // block_size)) if block_size else (columns,)
    attributes = {"axis": k_axis, "block_size": block_size} if block_size else {"axis": -1 - k_axis}
    zeros = integers(net, dtype, groups) if has_zeros else None
    w = net.add(
        "DequantizeLinear", integers(net, dtype, shape(k)), net.normal(*groups) / 50, zeros, **attributes
    )
    x = net.input(ROWS, k)
    return net.add("Gemm", x, w, net.weight(columns), transB=1) if k_axis else net.add("MatMul", x, w)


def packed_product(net):
    blocks = K // BLOCK
    packed, zeros = (
        integers(net, "uint8", (COLUMNS, *shape)) for shape in ((blocks, BLOCK // 2), (blocks // 2,))
    )
    attributes = {"K": K, "N": COLUMNS, "bits": 4, "block_size": BLOCK, "domain": MICROSOFT}
    return net.add(
        "MatMulNBits", net.input(ROWS, K), packed, net.normal(COLUMNS, blocks) / 50, zeros, **attributes
    )


def assert_reads_packed_weights(plan):
    """No buffer has room for them as floats, and the product is one launch."""
    own = [buffer for buffer in plan["buffers"] if buffer["role"] in ("scratch", "prepared")]
    assert sum(buffer["bytes"] for buffer in own) < COLUMNS * K
    (launch,) = (launch for launch in plan["launches"] if not launch.get("once"))
    assert launch["kernel"].endswith(("packed_gemv", "thin_gemm"))


@pytest.mark.parametrize("dtype", KINDS)
def test_every_layout_of_dequantised_weights_is_translated(dtype):
    for k_axis in (0, 1):
        for k, block_size in ((8, 0), (7, 0), (8, 4), (9, 3), (10, 4), (4, 4)):
            net = Network(seed=k)
            model = net.model(dequantised_product(net, dtype, k_axis, block_size, k % 4 == 0, k, columns=6))
            assert_agrees(interpret(model, net.feeds), onnx_runtime(model, net.feeds))


@pytest.mark.parametrize(
    "product",
    [
        lambda net: dequantised_product(net, "int4", 0, BLOCK, True),
        lambda net: dequantised_product(net, "int8", 1, 0, False),
        packed_product,
    ],
    ids=["int4 blocks", "int8 rows", "MatMulNBits"],
)
def test_onnx_weights_stay_packed(daemon, backend, tmp_path, product):
    net = Network()
    model = net.model(net.add("Relu", product(net)))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    loaded = kernmill.load(
        tmp_path / "model.onnx", client=kernmill.Client(daemon.url), device=backend, tune="off"
    )
    assert_agrees(loaded.run(net.feeds), onnx_runtime(model, net.feeds))
    assert_reads_packed_weights(loaded.plan)
