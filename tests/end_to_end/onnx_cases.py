"""Random models for what ONNX's own tests leave out, or where ONNX Runtime has its own reading.

A case adds nodes to a Network, and gives the names of the outputs.
"""

import numpy as np
from onnx import TensorProto

from onnx_files import MICROSOFT

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def window(net, rank, dilates=True):
    kernel = net.numbers(1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": [net.numbers(1, size) for size in kernel]}
    mode = net.pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode != "NOTSET":
        return attributes | {"auto_pad": mode}
    pads = [net.numbers(0, size - 1) for size in kernel * 2]
    return attributes | {"pads": pads} | ({"dilations": net.numbers(1, 2, rank)} if dilates else {})


@case
def convolution(net):
    rank, groups = net.numbers(1, 3), net.numbers(1, 2)
    attributes = window(net, rank)
    x, w = net.input(2, 2 * groups, *net.numbers(5, 8, rank)), net.weight(4, 2, *attributes["kernel_shape"])
    return [net.add("Conv", x, w, net.weight(4), group=groups, **attributes)]


@case
def transposed_convolution(net):
    rank = net.numbers(1, 2)
    attributes, pixels = window(net, rank), net.numbers(4, 6, rank)
    if net.pick(True, False):
        attributes["output_padding"] = [net.numbers(0, stride - 1) for stride in attributes["strides"]]
    elif net.pick(True, False):
        attributes["output_shape"] = [
            n * s - net.numbers(0, 1) for n, s in zip(pixels, attributes["strides"], strict=True)
        ]
    x, w = net.input(1, 4, *pixels), net.weight(4, 3, *attributes["kernel_shape"])
    return [net.add("ConvTranspose", x, w, net.weight(6), group=2, **attributes)]


@case
def max_pool(net):
    net.opset, rank = net.pick(10, 12, 22), net.numbers(1, 3)
    x, attributes = net.input(2, 2, *net.numbers(5, 8, rank)), window(net, rank)
    attributes |= {"ceil_mode": net.numbers(0, 1), "storage_order": net.numbers(0, 1)}
    return net.add("MaxPool", x, outputs=net.numbers(1, 2), **attributes)


@case
def average_pool(net):
    net.opset, rank = net.pick(10, 11, 19, 22), net.numbers(1, 3)
    x, attributes = net.input(1, 2, *net.numbers(5, 8, rank)), window(net, rank, net.opset >= 19)
    return [
        net.add(
            "AveragePool", x, ceil_mode=net.numbers(0, 1), count_include_pad=net.numbers(0, 1), **attributes
        )
    ]


@case
def norm_pool(net):
    x, p = net.input(1, 2, *net.numbers(5, 8, 2)), net.numbers(1, 3)
    return [
        net.add("LpPool", x, p=p, ceil_mode=net.numbers(0, 1), **window(net, 2)),
        net.add("GlobalLpPool", x, p=p),
    ]


@case
def resize(net):
    x, mode = (
        net.input(1, 2, *net.numbers(2, 9, 2)),
        net.pick("nearest", "nearest", "linear", "linear", "cubic"),
    )
    places = net.pick(
        "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": places}
    attributes["nearest_mode"] = net.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode != "nearest" and places == "half_pixel":
        attributes["antialias"] = net.numbers(0, 1)
    if net.pick(True, False):
        return [net.add("Resize", x, None, None, [1, 2, *net.numbers(1, 14, 2)], **attributes)]
    scales = (1, 2, 3) if places == "align_corners" else (0.5, 0.6, 1, 1.1, 1.5, 2, 2, 3, 2.7)
    return [net.add("Resize", x, None, [1.0, 1, net.pick(*scales), net.pick(*scales)], **attributes)]


@case
def old_resize(net):
    net.opset, x, mode = net.pick(7, 9, 10), net.input(1, 2, 5, 4), net.pick("nearest", "linear")
    scales = [1.0, 1.0, *(net.pick(1.5, 2.0, 3.0, 0.6 if net.opset == 10 else 1.0) for _ in range(2))]
    if net.opset == 7:
        return [net.add("Upsample", x, scales=scales, mode=mode)]
    return [net.add("Resize" if net.opset == 10 else "Upsample", x, scales, mode=mode)]


@case
def grid_sample(net):
    mode = net.pick("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else net.numbers(2, 3)
    x, grid = net.input(2, 2, *net.numbers(2, 5, rank)), net.input(2, *net.numbers(1, 4, rank), rank)
    padding = net.pick("zeros", "border", "reflection")
    return [net.add("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=net.numbers(0, 1))]


@case
def slices(net):
    x, ends = net.input(5, 4), (*range(-7, 8), 2**63 - 1, -(2**63), 2**31 - 1)
    starts, stops = ([net.pick(*ends) for _ in range(2)] for _ in range(2))
    return [net.add("Slice", x, starts, stops, [-1, 0], [net.pick(1, 2, -1, -3) for _ in range(2)])]


@case
def padding(net):
    mode, x = net.pick("constant", "reflect", "edge", "wrap"), net.input(6, 7)
    value = net.input() if mode == "constant" else None
    return [net.add("Pad", x, net.numbers(0 if mode == "wrap" else -1, 3, 4), value, mode=mode)]


@case
def old_softmax(net):
    net.opset = 11
    return [
        net.add(op, net.input(2, 3, 4), axis=net.numbers(-2, 1))
        for op in ("Softmax", "LogSoftmax", "Hardmax")
    ]


@case
def integers(net):
    dtype = net.pick(np.int32, np.int64)
    a, b = (net.feed(np.array(net.numbers(low, high, 6), dtype)) for low, high in ((-30, 30), (-99, -1)))
    wrapped = net.add(
        "Cast", net.add("Cast", net.add("Mul", a, b), to=TensorProto.INT8), to=TensorProto.FLOAT
    )
    reductions = [net.add(op, a) for op in ("ReduceMean", "ReduceL1", "ReduceMax")]
    return [
        net.add("Div", b, np.array(7, dtype)),
        net.add("Mod", a, b),
        net.add("Clip", a, np.array(-3, dtype)),
        wrapped,
        *reductions,
    ]


@case
def halves(net):
    x, w = net.feed(net.normal(3, 8, dtype=np.float16)), net.normal(8, 4, dtype=np.float16)
    y = net.add("Add", net.add("MatMul", x, w), np.float16(0.1))
    return [net.add("Softmax", y), net.add("ReduceL2", net.add("Mul", x, np.float16(300)))]


@case
def ranking(net):
    x = net.feed(np.array(net.numbers(0, 4, (3, 9)), np.float32))
    return net.add(
        "TopK", x, [net.numbers(1, 3)], outputs=2, axis=net.numbers(0, 1), largest=net.numbers(0, 1)
    )


@case
def einsum(net):
    equation = net.pick(
        "bhid,bhjd->bhij", "...ij,...jk", "iib->bi", "ab,bc,cd->da", "i,j", "abc,abc->", "b...i,i->...b"
    )
    sizes = {letter: net.numbers(1, 4) for letter in "abcdhijk."}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    return [net.add("Einsum", *(net.input(*map(sizes.get, term)) for term in terms), equation=equation)]


@case
def recurrent(net):
    op, gates = net.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = net.pick("forward", "reverse", "bidirectional")
    n, attributes = 1 + (direction == "bidirectional"), {"direction": direction, "hidden_size": 3}
    lengths = net.pick(None, net.feed(np.array([4, net.numbers(0, 3)], np.int32)))
    inputs = [net.input(4, 2, 5), net.weight(n, gates * 3, 5), net.weight(n, gates * 3, 3)]
    inputs += [net.pick(None, net.weight(n, gates * 6)), lengths, net.pick(None, net.input(n, 2, 3))]
    if op == "LSTM":
        inputs += [net.input(n, 2, 3), net.pick(None, net.weight(n, 9))]
        attributes["input_forget"] = net.numbers(0, 1)
        if net.pick(True, False):
            attributes["activations"] = ["HardSigmoid", "Tanh", "LeakyRelu"] * n
            attributes |= {"activation_alpha": [0.3, 0.1] * n, "activation_beta": [0.4] * n}
    if op == "GRU":
        attributes["linear_before_reset"] = net.numbers(0, 1)
    attributes |= net.pick({}, {"clip": 0.75})
    return net.add(op, *inputs, outputs=3 if op == "LSTM" else 2, **attributes)


def quantised(net, *shape, dtype=np.uint8):
    """A tensor, its scale and its zero point."""
    low = np.iinfo(dtype).min
    values = np.array(net.numbers(low + 64, low + 191, shape), dtype)
    return net.feed(values), np.float32(net.pick(2**-4, 2**-5)), dtype(low + net.numbers(120, 130))


@case
def quantise_and_dequantise(net):
    dtype = net.pick(np.int8, np.uint8, np.int16, np.uint16)
    scale, zero = abs(net.normal(3)) / 40, np.array(net.numbers(0, 100, 3), dtype)
    q = net.add("QuantizeLinear", net.input(2, 3, 4), scale, zero)
    return [net.add("DequantizeLinear", q, scale, zero)]


@case
def integer_products(net):
    (x, x_scale, x_zero), (w, w_scale, w_zero) = quantised(net, 1, 300, 3, 4), quantised(net, 2, 300, 3, 3)
    a, b, output = quantised(net, 3, 5), quantised(net, 5, 4, dtype=np.int8), (np.float32(0.37), np.uint8(99))
    return [
        net.add("ConvInteger", x, w, np.uint8(0), np.uint8(0), pads=[1] * 4),
        net.add(
            "QLinearConv",
            x,
            x_scale,
            x_zero,
            w,
            w_scale,
            w_zero,
            np.float32(2.3),
            np.uint8(128),
            np.int32([5, -70]),
        ),
        net.add("MatMulInteger", quantised(net, 2, 3, 5)[0], b[0], a[2], np.int8([-3, 0, 127, -128])),
        net.add("QLinearMatMul", *a, *b, *output),
        net.add("QGemm", *a, *b, np.int32([1, 2, 3, 400]), *output, alpha=0.5, domain=MICROSOFT),
        net.add("MatMulIntegerToFloat", a[0], b[0], a[1], b[1], a[2], b[2], net.weight(4), domain=MICROSOFT),
        net.add("DynamicQuantizeMatMul", net.input(3, 5), *b, domain=MICROSOFT),
    ]


@case
def quantised_layers(net):
    a, b, output = quantised(net, 1, 2, 4, 4), quantised(net, 1, 2, 4, 4), (np.float32(0.0713), np.uint8(99))
    return [
        *(net.add(op, *a, *b, *output, domain=MICROSOFT) for op in ("QLinearAdd", "QLinearMul")),
        *(
            net.add(f"QLinear{op}", *a, *output, domain=MICROSOFT)
            for op in ("Sigmoid", "LeakyRelu", "GlobalAveragePool")
        ),
        net.add("QLinearAveragePool", *a, *output, kernel_shape=[2, 2], domain=MICROSOFT),
        net.add("QLinearConcat", *output, *a, *b, axis=1, domain=MICROSOFT),
    ]


@case
def packed_weights(net):
    bits, k = net.pick(4, 8), net.pick(48, 40)
    packed = np.array(net.numbers(0, 255, (5, 3, 2 * bits)), np.uint8)
    zeros = net.pick(None, np.array(net.numbers(0, 255, (5, 2 if bits == 4 else 3)), np.uint8))
    attributes = {"K": k, "N": 5, "bits": bits, "block_size": 16, "domain": MICROSOFT}
    if bits == 8:
        attributes["accuracy_level"] = 1
    return [net.add("MatMulNBits", net.input(2, k), packed, net.normal(5, 3) / 50, zeros, **attributes)]


@case
def fused(net):
    x, skip, scale, bias = net.input(2, 3, 8), net.input(2, 3, 8), net.weight(8), net.weight(8)
    image, w = net.input(1, 2, 4, 4), net.weight(2, 2, 1, 1)
    tokens, segments, mask = (net.feed(np.int32(each)) for each in ([[3, 0, 4]], [[0, 1, 1]], [[1, 1, 0]]))
    tables = net.weight(5, 8), net.weight(6, 8), net.weight(2, 8)
    nodes = [
        ("Gelu", [x], {}),
        ("BiasGelu", [x, bias], {}),
        ("FastGelu", [x, bias], {}),
        ("QuickGelu", [x], {"alpha": 1.5}),
        ("FusedMatMul", [x, skip], {"transB": 1, "alpha": 0.5}),
        (
            "FusedGemm",
            [net.input(2, 3), net.weight(3, 4)],
            {"activation": "LeakyRelu", "activation_alpha": 0.2},
        ),
        (
            "FusedConv",
            [image, w, net.weight(2), image],
            {"activation": "Clip", "activation_params": [0.0, 1.0]},
        ),
        ("SkipLayerNormalization", [x, skip, scale, bias, net.weight(8)], {}),
        ("SkipSimplifiedLayerNormalization", [x, skip, scale], {}),
    ]
    return [
        *(net.add(op, *inputs, domain=MICROSOFT, **attributes) for op, inputs, attributes in nodes),
        net.add("SimplifiedLayerNormalization", x, scale),
        *net.add(
            "EmbedLayerNormalization",
            tokens,
            segments,
            *tables,
            scale,
            bias,
            mask,
            outputs=2,
            domain=MICROSOFT,
        ),
    ]


def key_mask(net, keys):
    flags = np.int32([[1] * keys, [1] * (keys - 1) + [0]])
    return net.pick(None, net.feed(flags), net.feed(flags.sum(1, np.int32)))


@case
def self_attention(net):
    past = net.pick(0, 2)
    inputs = [net.input(2, 3, 8), net.weight(8, 24), net.weight(24), key_mask(net, 3 + past)]
    inputs += [net.input(2, 2, 2, past, 4)] if past else [None, net.pick(None, net.input(1, 2, 3, 3))]
    attributes = {"num_heads": 2, "unidirectional": net.numbers(0, 1), "domain": MICROSOFT}
    return net.add("Attention", *inputs, outputs=2 if past else 1, **attributes)


@case
def multi_head_attention(net):
    past = net.pick(0, 2)
    inputs = [
        *(net.input(2, 3, 8) for _ in range(3)),
        net.pick(None, net.weight(24)),
        key_mask(net, 3 + past),
    ]
    inputs += [net.pick(None, net.input(2, 2, 3, 3 + past)), *(net.input(2, 2, past, 4) for _ in range(past))]
    attributes = {"num_heads": 2, "unidirectional": net.numbers(0, 1), "domain": MICROSOFT}
    return net.add("MultiHeadAttention", *inputs, outputs=3 if past else 1, **attributes)


@case
def rotary_embedding(net):
    x = net.pick(net.input(2, 3, 16), net.input(2, 2, 3, 8))
    positions, part = net.feed(net.pick([2], net.numbers(0, 7, (2, 3)))), net.pick(0, 4)
    tables = (net.weight(8, part // 2 or 4) for _ in range(2))
    attributes = {"interleaved": net.numbers(0, 1), "num_heads": 2, "rotary_embedding_dim": part}
    return [net.add("RotaryEmbedding", x, positions, *tables, domain=MICROSOFT, **attributes)]


@case
def group_query_attention(net):
    batch, tokens, past = net.pick((2, 3, 0), (2, 1, 4), (1, 2, 3))
    apart = [net.input(batch, tokens, heads * 16) for heads in (4, 2, 2)]
    inputs = net.pick(apart, [net.input(batch, tokens, 8 * 16), None, None])
    inputs += [net.input(batch, 2, past, 16) for _ in range(2)]
    inputs += [net.feed(np.int32([past + tokens - 1] * batch)), net.feed(np.int32(past + tokens))]
    attributes = {
        "num_heads": 4,
        "kv_num_heads": 2,
        "local_window_size": net.pick(-1, 2),
        "softcap": net.pick(0.0, 2.0),
    }
    if net.pick(True, False):
        inputs += [net.weight(8, 8), net.weight(8, 8)]
        attributes |= {"do_rotary": 1, "rotary_interleaved": net.numbers(0, 1)}
    return net.add("GroupQueryAttention", *inputs, outputs=3, domain=MICROSOFT, **attributes)


@case
def attention(net):
    net.opset, past = 23, net.pick(0, 2)
    mask = net.pick(None, net.input(3, 3 + past), net.feed(np.tri(3, 3 + past, 1, bool)))
    inputs = [net.input(2, heads, 3, 4) for heads in (4, 2, 2)] + [mask]
    inputs += [net.input(2, 2, past, 4) for _ in range(past)]
    return net.add("Attention", *inputs, outputs=3 if past else 1, is_causal=net.numbers(0, 1))


@case
def loop(net):
    x = net.input(4, 3)

    def turn(i, goes_on, total):
        total = net.add("Add", total, net.add("Gather", x, i))
        return [goes_on, total, net.add("Neg", total)]

    body = net.body(turn, (TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.FLOAT, [3]))
    limit = net.add("Gather", net.add("Shape", x), 0)
    return net.add("Loop", limit, True, net.input(3), body=body, outputs=2)


@case
def branch_on_data(net):
    x = net.input(2, 3)
    condition = net.add("Greater", net.add("ReduceSum", x, keepdims=0), 0.0)
    a, b = (net.body(lambda op=op: [net.add(op, x)]) for op in ("Exp", "Neg"))
    return [net.add("If", condition, then_branch=a, else_branch=b)]


@case
def sequences(net):
    pieces = net.add("SplitToSequence", net.input(5, 2), net.pick(2, [1, 4]))
    longer = net.add("SequenceInsert", pieces, net.add("SequenceAt", pieces, -1), 0)
    return [net.add("ConcatFromSequence", longer, axis=0)]
