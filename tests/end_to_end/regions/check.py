"""Asks a daemon for a workload's plan, launches it, and compares the results with the oracle's."""

import json
import urllib.error
import urllib.request

import numpy as np

from . import launcher, oracle
from .tensors import FLOATS, Tensor, convert, decode, encode

# Their results are copies or choices of their inputs' elements, so no error is allowed.
EXACT = {"cast", "transpose", "reshape", "broadcast", "slice", "concatenate", "pad", "gather", "scatter"}
EXACT |= {"embedding", "argmax", "argmin"}
# Of an element's size plus its tensor's root mean square; and what sums of terms near 1 may leave of a zero.
RELATIVE_ERROR, ABSOLUTE_ERROR = 3e-5, 1e-5
# Attention on tensor cores rounds its weights to the dtype of its operands.
WEIGHTS_ERROR = {"float16": 2e-3, "bfloat16": 1.6e-2}
POISON = 0xFF  # A NaN in every float type.


def fetch(url, body=None):
    request = urllib.request.Request(
        url, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=240
        ) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        raise AssertionError(f"the daemon answered {error.code}: {error.read().decode()}") from None


def sprinkle(random, values, others, share=0.05):
    return np.where(random.random(values.shape) < share, random.choice(others, values.shape), values)


def values_for(random, name, tensor, workload, tensors):
    """An input's name and dtype decide what is legal, and what is telling."""
    shape, op = tensor.shape, workload["op"]
    awkward = op in EXACT or name.startswith("awkward")
    if name == "indices":
        image = random.random(tensors["x"].shape)
        return oracle.windows.pooling(workload, x=image)["indices"]
    if name.startswith("index"):
        # Some are legal for each axis of each input.
        reach = random.choice([1, *(size for other in tensors.values() for size in other.shape)], shape) + 1
        far = [2**31, 2**32, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)]
        return sprinkle(random, np.asarray(random.integers(-reach, reach + 1)), far, 0.03)
    if tensor.dtype not in FLOATS:
        small = random.integers(
            0 if tensor.dtype in ("bool", "uint8") else -9, 2 if tensor.dtype == "bool" else 10, shape
        )
        wide = awkward or name == "seed"
        return sprinkle(random, np.asarray(small), random.integers(-(2**63), 2**63, 64), 0.5 * wide)
    values = sprinkle(random, np.asarray(random.uniform(-2, 2, shape)), np.arange(-8, 9) / 4, 0.3)
    if awkward:
        values = sprinkle(random, values, [np.nan, np.inf, -np.inf, -0.0, 300.5, -1e5, 3e10, 1e30])
    return np.abs(values) + 0.25 if name == "running_var" else values


def input_tensors(workload, sizes):
    is_graph = workload["op"] == "graph"

    def default(name):
        holds_integers = name in ("index", "indices", "seed", "offset") and not is_graph
        return "int64" if holds_integers else workload.get("dtype", "float32")

    return {
        name: Tensor.described(members, default(name), sizes) for name, members in workload["inputs"].items()
    }


def result_tensor(workload, name, shape, sizes):
    if workload["op"] == "graph":
        return Tensor.described(workload["outputs"][name], None, sizes, shape)
    dtype = workload.get("to", workload.get("dtype", "float32"))
    if name == "indices" or workload["op"] in ("argmax", "argmin"):
        dtype = "int64"
    return Tensor.described(
        workload.get(name, {}), "float32" if name in ("mean", "variance") else dtype, sizes, shape
    )


def compare(name, found, expected, dtype, exact, relative=RELATIVE_ERROR):
    """Rounding never reorders, so a result must lie between the roundings of its tolerance's ends."""
    error = 0
    if expected.dtype.kind == "f" and not exact:
        finite = np.where(np.isfinite(expected), expected, 0)
        spread = np.sqrt(np.sum(finite**2) / max(finite.size, 1))
        error = relative * (np.abs(finite) + spread) + ABSOLUTE_ERROR
    low, high = convert(expected - error, dtype), convert(expected + error, dtype)
    wrong = np.argwhere(
        ~np.atleast_1d(((low <= found) & (found <= high)) | (np.isnan(low) & np.isnan(found)))
    )
    if len(wrong):
        first = tuple(wrong[0].tolist())[: found.ndim]
        raise AssertionError(
            f"{len(wrong)} of {found.size} elements of {name} are wrong: "
            f"at {first}, {found[first]} and not {expected[first]}"
        )


def check_at(workload, plan, binaries, sizes, random):
    tensors, contents, inputs = input_tensors(workload, sizes), {}, {}
    for name, tensor in tensors.items():
        contents[name] = np.full(tensor.bytes, POISON, np.uint8)
        elements = tensor.elements(contents[name])
        elements[...] = encode(values_for(random, name, tensor, workload, tensors), tensor.dtype)
        inputs[name] = np.asarray(decode(elements, tensor.dtype))  # Elements that overlap now agree.
    expected = oracle.results_of(workload, inputs, sizes)
    for name, values in expected.items():
        tensors[name] = result_tensor(workload, name, values.shape, sizes)
        contents[name] = random.integers(2, 256, tensors[name].bytes, np.uint8)

    listed = {
        buffer["name"]: buffer for buffer in plan["buffers"] if buffer["role"] not in launcher.OWN_ROLES
    }
    assert set(expected) == {name for name, buffer in listed.items() if buffer["role"] == "output"}
    for name, buffer in listed.items():
        planned, asked = Tensor.described(buffer, None, sizes), tensors[name]
        assert (planned.dtype, planned.shape, planned.alignment) == (
            asked.dtype,
            asked.shape,
            asked.alignment,
        )

    after = launcher.run(plan, binaries, contents, sizes)
    rounds_weights = "mma_attention" in plan["config"].get("family", "")
    for name, values in expected.items():
        tensor = tensors[name]
        relative = WEIGHTS_ERROR[tensors["v"].dtype] if rounds_weights and name != "lse" else RELATIVE_ERROR
        raw = tensor.elements(after[name])
        found = np.asarray(raw if tensor.dtype == "bool" else decode(raw, tensor.dtype))
        compare(
            name, found, values, tensor.dtype, workload["op"] in EXACT or tensor.dtype == "bool", relative
        )
        raw[...] = tensor.elements(contents[name])
    for name in listed:
        assert np.array_equal(after[name], contents[name]), f"a kernel wrote to {name} where it must not"


def sizes_to_try(ranges, random):
    """Both ends, and two points between."""
    choices = {name: range(r["min"], r["max"] + 1, r["multiple_of"]) for name, r in ranges.items()}
    ends = [{name: values[end] for name, values in choices.items()} for end in (0, -1)]
    between = [{name: int(random.choice(values)) for name, values in choices.items()} for _ in range(2)]
    return ends + between if ranges else [{}]


def check(url, device, workload, tune_s=0):
    """Raises AssertionError unless the plan is right. Gives the plan."""
    features = ["tensor_map", "ranges"]
    if len(workload.get("nodes", [])) % 2:
        features += ["offsets", "prepare"]
    request = {"workload": workload, "device": device, "features": features, "tune": "off"}
    if tune_s:
        request |= {"tune": "wait", "budget_s": tune_s}
    plan = json.loads(fetch(f"{url}/v1/compile", request))["plan"]
    # The search passes over a configuration that is broken, which would hide it.
    parts = [request | {"workload": region["workload"]} for region in plan.get("regions", [])] or [request]
    trials = [trial for part in parts for trial in json.loads(fetch(f"{url}/v1/explain", part))["trials"]]
    broken = [trial for trial in trials if trial["status"] not in ("ok", "rejected", "timeout")]
    assert not broken, f"{len(broken)} of {len(trials)} trials failed, first {broken[0]}"
    binaries = {
        launch["binary"]: fetch(f"{url}/v1/binaries/{launch['binary']}") for launch in plan["launches"]
    }
    random = np.random.default_rng(0)
    try:
        for sizes in sizes_to_try(workload.get("ranges", {}), random):
            with np.errstate(all="ignore"):
                check_at(workload, plan, binaries, sizes, random)
    except AssertionError as error:
        raise AssertionError(f"{error} (sizes {sizes}, config {plan['config']})") from error
    return plan
