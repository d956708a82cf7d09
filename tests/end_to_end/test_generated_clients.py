"""Clients that openapi-generator makes from /openapi.json compile, and fetch a plan."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from harness import command
from workloads import scaling

PROGRAMS = Path(__file__).with_name("generated_clients")
JARS = ["jackson-annotations", "jackson-core", "jackson-databind", "jsr305", "geronimo-annotation-1.3-spec"]
QUICK_JAVA = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1", "NO_COLOR": "1"}


def output_of(program, *words):
    result = command(*words, program=program, env=QUICK_JAVA)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def generate(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("openapi.json").write_text(json.dumps(daemon.get("/openapi.json")))
    generator = Path(sys.executable).with_name("openapi-generator-cli")
    return lambda *flags: output_of(generator, "generate", "-i", "openapi.json", "-g", *flags)


def assert_is_the_plan(printed, daemon):
    answer = daemon.compile(scaling(701), max_scratch_bytes=5 << 30, cached_only=True)
    launch = answer["plan"]["launches"][0]
    binary = daemon.request("GET", f"/v1/binaries/{launch['binary']}").data
    expected = answer["key"], 4 * 6 * 4, launch["args"][0]["buffer"], 5 << 30, len(binary)
    assert printed.split() == list(map(str, expected))


def test_typescript(daemon, generate):
    generate("typescript-fetch")
    shutil.copy(PROGRAMS / "ask.ts", ".")
    output_of("tsc", "--skipLibCheck", "--target", "es2020", "--module", "commonjs", "ask.ts")
    assert_is_the_plan(output_of("node", "ask.js", daemon.url), daemon)


def test_java(daemon, generate):
    generate("java", "--library", "native", "-p", "openApiNullable=false")
    # Debian has no jar of Jackson's module for dates, and the API has no dates.
    for file in Path("src/main").rglob("RFC3339[IJ]*.java"):
        file.unlink()
    sources = list(Path("src/main").rglob("*.java"))
    for file in sources:
        file.write_text(
            "".join(line for line in file.read_text().splitlines(True) if "TimeModule" not in line)
        )
    classes = ":".join(["classes", *(f"/usr/share/java/{name}.jar" for name in JARS)])
    output_of("javac", "-cp", classes, "-d", "classes", PROGRAMS / "Ask.java", *sources)
    assert_is_the_plan(output_of("java", "-cp", classes, "Ask", daemon.url), daemon)


def test_every_whole_number_in_a_body_has_a_width(daemon):
    """Without one, generators take 32 bits."""

    def schemas(node):
        if isinstance(node, dict):
            yield node
            node = [child for name, child in node.items() if name != "parameters"]
        for child in node if isinstance(node, list) else ():
            yield from schemas(child)

    whole = [
        one
        for one in schemas(daemon.get("/openapi.json"))
        if one.get("type") in ("integer", ["integer", "null"])
    ]
    assert len(whole) > 50
    assert [one for one in whole if "format" not in one] == []
