"""`kernmill warm`, `kernmill manifest`, and the metrics of what they did."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from harness import eventually, on_a_terminal
from workloads import large_search, scaling, vector_add_with


def documents(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_warm_tunes_every_combination_and_check_compiles_nothing(daemon):
    manifest = {"dims": {"B": [1, 2]}, "workloads": [{"name": "w", "workload": scaling(501, ["B * 12", 6])}]}

    def warm(*words, status=0):
        lines = daemon.cli("warm", "-", "--budget", "0.1", *words, stdin=manifest, status=status).stdout
        return [line.split() for line in lines.splitlines()[1:]]

    before = daemon.compiles()
    *rows, total = warm("--check", "--tune", "off", status=1)
    assert [(row[0], row[-1]) for row in rows] == [("cold", "B=1"), ("cold", "B=2")]
    assert total[:3] == ["0", "of", "2"]
    assert daemon.compiles() == before

    assert [row[1] for row in warm("--tune", "off")[:-1]] == ["no", "no"]
    warm("--check", "--tune", "off")
    warm("--check", status=1)
    assert not daemon.get("/v1/jobs?state=queued,running")["jobs"]
    assert [row[1] for row in warm()[:-1]] == ["yes", "yes"]

    answers = documents(daemon.cli("warm", "-", "--check", "--json", stdin=manifest))
    assert [answer["plan"]["workload"]["inputs"]["x"] for answer in answers] == [[12, 6], [24, 6]]
    assert all(answer["took_s"] > 0 and answer["plan"]["time_us"] > 0 for answer in answers)
    assert [row[0] for row in warm("--check", "--batch", "2,3", status=1)[:-1]] == ["cache", "cold"]


def test_batch_resizes_plain_workloads_and_a_bad_one_stops_no_other(daemon):
    workloads = [{"op": "sofmax"}, scaling(502, [4, 6]), scaling(502, [9, 6])]
    result = daemon.cli("warm", "-", "--batch", "1,8", "--tune", "off", "--json", stdin=workloads, status=2)
    refusal, *answers = documents(result)
    assert refusal["code"] == "invalid_workload"
    assert "(at /0/op)" in result.stderr
    assert [answer["plan"]["workload"]["inputs"]["x"] for answer in answers] == [[1, 6], [8, 6]]


def test_a_terminal_shows_a_progress_bar(daemon):
    words = ["warm", "-", "--budget", "0.6", "--url", daemon.url]
    progress, rest = on_a_terminal(*words, stdin=json.dumps(large_search(503)))
    assert "0%  0 of 1 workload" in progress
    assert "1 of 1 workload warm" in rest


def test_the_manifest_holds_real_traffic_across_a_restart(start):
    daemon = start()
    assert json.loads(daemon.cli("manifest").stdout) == {"workloads": []}
    served = daemon.compile(scaling(2))
    daemon.compile(scaling(2) | {"dtype": "fp32"})
    daemon.problem({"workload": scaling(2, [5, 6]), "cached_only": True})
    daemon.problem({"workload": {"op": "sofmax"}})
    daemon.call("DELETE", f"/v1/entries/{served['key']}")
    assert daemon.stop() == 0

    daemon = start()
    manifest = daemon.cli("manifest").stdout
    workloads = [entry["workload"] for entry in json.loads(manifest)["workloads"]]
    assert workloads == [served["plan"]["workload"] | {"inputs": {"x": [rows, 6]}} for rows in (4, 5)]
    daemon.cli("warm", "-", "--tune", "off", stdin=manifest)
    assert daemon.compile(scaling(2, [5, 6]))["origin"] == "cache"


def test_a_recorded_manifest_warms_and_exports_what_was_asked_for(start, tmp_path):
    daemon = start()
    asked = {"workload": scaling(2), "device": "opencl", "features": [], "max_scratch_bytes": 0}
    daemon.problem(asked | {"cached_only": True})
    manifest = daemon.cli("manifest").stdout
    export = "export", tmp_path / "bundle", "--manifest", "-"
    assert "x[4, 6]" in daemon.cli(*export, stdin=manifest, status=1).stderr
    assert "record again" in daemon.cli("warm", "-", "--batch", "1,8", stdin=manifest, status=2).stderr

    daemon.cli("warm", "-", "--tune", "off", stdin=manifest)
    [entry] = daemon.get("/v1/entries")["entries"]
    assert entry["constraints"] == {"features": [], "max_scratch_bytes": 0}
    assert entry["plan"]["device"]["backend"] == "opencl"
    daemon.cli(*export, stdin=manifest)
    elsewhere = manifest.replace('"opencl"', '"cuda"')
    assert "for its device" in daemon.cli(*export, stdin=elsewhere, status=1).stderr
    daemon.cli(*export, "--device", "opencl", stdin=elsewhere)


def test_export_takes_a_manifest_that_is_larger_than_a_request(daemon, tmp_path):
    workload = vector_add_with(f"  if (i < n) out[i] = a[i] + b[i];  // {'long ' * 100_000}\n")
    daemon.compile(workload)
    daemon.cli("export", tmp_path / "bundle", "--manifest", "-", stdin=[workload] * 9)
    assert "of 1 plan" in daemon.cli("import", tmp_path / "bundle").stdout


def test_a_deleted_kernels_source_leaves_the_manifest(start):
    daemon = start()
    served, missed = (
        vector_add_with(f"  if (i < n) out[i] = a[i] + b[i];  // {word}\n") for word in ("oops1", "oops2")
    )
    daemon.compile(served)
    daemon.compile(served, max_scratch_bytes=0)
    daemon.problem({"workload": missed, "cached_only": True})
    assert {"oops1", "oops2"} == set(re.findall(r"oops\d", daemon.cli("manifest").stdout))
    daemon.cli("delete", "-", stdin=[served, missed])
    daemon.cli("delete", "-", stdin=missed, status=1)
    assert daemon.stop() == 0
    assert start().get("/v1/manifest") == {"workloads": []}


def test_a_deleted_kernel_leaves_with_its_other_line_ends_and_returns_when_asked_for(start):
    daemon = start()
    kernel = vector_add_with("  if (i < n) out[i] = a[i] + b[i];\n")
    crlf = kernel | {"source": {name: text.replace("\n", "\r\n") for name, text in kernel["source"].items()}}
    daemon.compile(kernel)
    assert daemon.compile(crlf)["origin"] == "cache"
    daemon.cli("delete", "-", stdin=kernel)
    assert daemon.get("/v1/manifest")["workloads"] == []
    daemon.problem({"workload": kernel, "cached_only": True})
    assert len(daemon.get("/v1/manifest")["workloads"]) == 1


def test_a_kernel_that_another_machine_deletes_leaves_the_manifest(machine):
    hub = machine("hub")
    member = machine("member", "--upstream", hub.url)
    kernel = vector_add_with("  if (i < n) out[i] = a[i] + b[i];\n")
    hub.compile(kernel)
    member.compile(kernel)
    assert len(hub.get("/v1/manifest")["workloads"]) == 1
    member.cli("delete", "-", stdin=kernel)
    eventually(lambda: hub.get("/v1/manifest")["workloads"] == [])


def test_prometheus_reads_the_metrics(daemon):
    for _ in range(3):
        daemon.compile(scaling(502, [1, 6]))
    text = daemon.request("GET", "/metrics").data.decode()
    families = {family.name: family for family in text_string_to_metric_families(text)}
    assert families["kernmill_hits"].samples[0].value == daemon.get("/v1/stats")["hits"]
    plans = families["kernmill_plan_duration_seconds"]
    assert plans.type == "histogram"
    counts = [one.value for one in plans.samples if one.labels["origin"] == "cache" and "le" in one.labels]
    assert counts == sorted(counts)
    assert counts[-1] >= 2
