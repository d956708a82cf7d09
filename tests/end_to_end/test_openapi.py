"""Holds the daemon to /openapi.json, and its parser to /schema.json."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import schemathesis
from schemathesis.specs.openapi.checks import negative_data_rejection, positive_data_acceptance

from harness import EXAMPLES, PATIENCE_S, ROOT, Daemon
from regions.generator import KINDS, random_workload
from workloads import VECTOR_ADD, scaling, vector_add_with

# No schema can say that two shapes agree, and the daemon takes looser spellings than the schema suggests.
BEYOND_A_SCHEMA = [positive_data_acceptance, negative_data_rejection]
# Only a daemon can form a request that succeeds. test_team.py has daemons do so.
BETWEEN_DAEMONS = {
    "PUT /v1/records/{key}",
    "GET /v1/twins/{key}",
    "POST /v1/lending/offers",
    "POST /v1/lending/reports",
}
FUZZING = """
headers = { Authorization = "Bearer operator" }
suppress-health-check = ["all"]
generation = { max-examples = 20, deterministic = true }
phases.stateful.enabled = false

# A reader causes no compile, so a generated workload may be of any size.
[[operations]]
include-path = "/v1/compile"
headers = { Authorization = "Bearer reader" }
phases.coverage.enabled = false

# Every boundary of every operator's fields would be thousands of requests.
[[operations]]
include-path = "/v1/explain"
phases.coverage.enabled = false
"""
IMAGE = {"x": [1, 4, 8, 8], "w": [4, 4, 3, 3]}
OPERATORS = [
    {"op": "conv2d", "inputs": IMAGE | {"skip": [1]}, "padding": "same", "epilogue": "out + skip"},
    {"op": "conv2d_transpose", "inputs": IMAGE | {"bias": [4]}, "stride": [2, 2], "output_padding": 1},
    {"op": "conv2d_grad", "inputs": IMAGE, "padding": [1, 0, 1, 0], "outputs": ["dw"], "math": "tf32"},
    {"op": "pool2d", "inputs": {"x": [1, 8, 8, 4]}, "kernel": 2, "mode": "avg", "layout": "NHWC"},
    {"op": "dense", "inputs": {"x": [2, 3], "w": [4, 3]}, "dtype": "fp16"},
    {"op": "matmul", "inputs": {"a": [3, 2], "b": [3, 4]}, "transpose_a": True},
    {"op": "elementwise", "inputs": {"a": [], "b": [3]}, "expr": "a + b"},
    {"op": "reduce", "inputs": {"x": [2, 3]}, "axes": [-1], "reduction": "mean"},
    {"op": "softmax", "inputs": {"x": [2, 3]}, "log": True},
    {"op": "layer_norm", "inputs": {"x": [2, 3], "scale": [3]}},
    {"op": "rms_norm", "inputs": {"x": [2, 3]}, "epsilon": 1e-6},
    {"op": "transpose", "inputs": {"x": [2, 3]}, "perm": [1, 0]},
    VECTOR_ADD,
]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    (folder / "tokens").write_text("read reader\nadmin operator\n")
    daemon = Daemon("--listen", "127.0.0.1:0", "--data", folder, "--token-file", folder / "tokens")
    yield daemon
    assert daemon.stop() == 0


def expand_operators(definitions):
    """Schemathesis cannot generate for `unevaluatedProperties`. This says the same for each operator."""
    operator = definitions.pop("Operator")
    for name in ("SingleOperator", "Node"):
        shared = definitions[name]["properties"]
        choices = []
        for entry in operator["oneOf"]:
            own, values = entry["properties"]["inputs"], shared["inputs"]["additionalProperties"]
            inputs = shared["inputs"] | own | {"properties": dict.fromkeys(own.get("properties", ()), values)}
            fields = shared | entry["properties"] | {"inputs": inputs}
            required = operator["required"] + entry.get("required", [])
            choices.append({"required": required, "properties": fields, "additionalProperties": False})
        definitions[name] = {"type": "object", "oneOf": choices}
    return definitions


def with_workloads(daemon):
    """/openapi.json leaves a workload open, for generated clients. This puts its schema in."""
    description = daemon.get("/openapi.json")
    definitions = json.dumps(expand_operators(daemon.get("/schema.json")["$defs"]))
    description["components"]["schemas"] |= json.loads(
        definitions.replace("#/$defs/", "#/components/schemas/")
    )
    # Export is tried at every boundary of every field, which for all operators and nodes would take minutes.
    export = description["paths"]["/v1/export"]["post"]["requestBody"]["content"]["application/json"][
        "schema"
    ]
    convolution = description["components"]["schemas"]["SingleOperator"]["oneOf"][0] | {"type": "object"}
    export["properties"]["workloads"]["items"] = {
        "oneOf": [convolution, {"$ref": "#/components/schemas/Custom"}]
    }
    return description | {"servers": [{"url": daemon.url}]}


def test_generated_requests_get_the_answers_that_are_described(guarded, tmp_path):
    (tmp_path / "settings.toml").write_text(FUZZING)
    (tmp_path / "openapi.json").write_text(json.dumps(with_workloads(guarded)))
    words = ["--config-file", "settings.toml", "run", "openapi.json", "--url", guarded.url, "--no-color"]
    words += ["--request-timeout", str(PATIENCE_S)]
    words += ["--exclude-checks", ",".join(check.__name__ for check in BEYOND_A_SCHEMA)]
    program = Path(sys.executable).with_name("schemathesis")
    result = subprocess.run(
        [program, *words], cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout.rpartition("Test cases:")[2])[1]) > 100


def test_every_route_succeeds_as_it_is_described(guarded):
    described = schemathesis.openapi.from_url(f"{guarded.url}/openapi.json", timeout=PATIENCE_S)
    described.validate()
    unseen = {result.ok().label for result in described.get_all_operations()}

    def call(route, body=None, **path):
        unseen.discard(route)
        method, pattern = route.split()
        case = described[pattern][method].Case(path_parameters=path, **({"body": body} if body else {}))
        response = case.call_and_validate(
            headers={"Authorization": "Bearer operator"}, excluded_checks=BEYOND_A_SCHEMA, timeout=PATIENCE_S
        )
        assert response.status_code < 300, response.text
        return response

    request = {"workload": vector_add_with("if (i < n) out[i] = a[i] + b[i];", TILE=[32, 1 << 20])}
    call("POST /v1/explain", request)
    answer = call("POST /v1/compile", request | {"tune": "wait"}).json()
    assert call("POST /v1/explain", request).json()["failures"]
    call("GET /v1/plans/{id}", id=answer["plan"]["id"])
    call("GET /v1/binaries/{sha256}", sha256=answer["plan"]["launches"][0]["binary"])
    call("GET /v1/jobs/{id}", id=answer["job"])
    call("GET /page/{file}", file="main.js")
    for route in sorted(unseen):
        if route.startswith("GET") and "{" not in route:
            call(route)

    key = answer["key"]
    call(
        "DELETE /v1/jobs/{id}", id=call("POST /v1/entries/{key}/tune", {"budget_s": 9}, key=key).json()["id"]
    )
    call("PUT /v1/entries/{key}/pin", key=key)
    call("DELETE /v1/entries/{key}/pin", key=key)
    call("GET /v1/entries/{key}", key=key)
    call("POST /v1/verify")
    call("GET /v1/records/{key}", key=key)
    call("POST /v1/import", call("POST /v1/export").content)
    call("DELETE /v1/entries/{key}", key=key)
    assert unseen == BETWEEN_DAEMONS


@pytest.fixture
def editor(daemon):
    schema = daemon.get("/schema.json")
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_has_the_parsers_operators_and_fields(daemon, editor):
    def offered(workload):
        detail = daemon.problem({"workload": workload})["detail"]
        return set(detail.split("expected one of: ")[1].split(", "))

    definitions = editor.schema["$defs"]
    shared = definitions["SingleOperator"]["properties"]
    entries = [shared | entry["properties"] for entry in definitions["Operator"]["oneOf"]]
    entries += [definitions[name]["properties"] for name in ("Graph", "Custom")]
    assert {name for fields in entries for name in fields["op"]["enum"]} == offered({"op": "?"})
    for fields in entries:
        for name in fields["op"]["enum"]:
            assert set(fields) - {"$schema"} == offered({"op": name, "?": 0, "inputs": {}})


def test_an_editor_passes_what_the_daemon_takes_and_prints(start, editor):
    daemon = start()
    workloads = OPERATORS + [random_workload(kind, 0) for kind in KINDS]
    for workload in workloads:
        request = {"workload": workload, "cached_only": True, "features": ["ranges"]}
        assert daemon.problem(request)["code"] == "not_cached"
    names = ("workloads.md", "attention.md", "quantised-weights.md", "graphs.md", "custom-kernels.md")
    pages = "".join((ROOT / "docs" / name).read_text() for name in names)
    texts = re.findall(r'```json\n(\{"op".*?)```', pages, re.DOTALL)
    texts += [file.read_text() for file in EXAMPLES.glob("*.json")]
    for document in [
        workloads,
        daemon.get("/v1/manifest"),
        {"workload": VECTOR_ADD},
        *map(json.loads, texts),
    ]:
        editor.validate(document)


@pytest.mark.parametrize(
    "change",
    [
        {"op": "elementwize"},
        {"exp": "x"},
        {"dtype": "int4"},
        {"inputs": {"x": [-1]}},
        {"inputs": []},
        {"inputs": {"x": {"strides": [1]}}},
        {"out": {"type": "half"}},
        {"ranges": {"T": [0, 4]}},
    ],
)
def test_an_editor_marks_what_the_daemon_refuses(daemon, editor, change):
    workload = scaling(2) | change
    assert daemon.problem({"workload": workload})["code"] == "invalid_workload"
    for document in (workload, [workload], {"workload": workload}, {"workloads": [{"workload": workload}]}):
        assert not editor.is_valid(document)
