"""What a user's kernel can reach. A daemon that confines nothing shows that each attempt would work."""

import ctypes
import errno
import os
import platform
import stat

import pytest

from workloads import VECTOR_ADD, scaling, vector_add_with

ADD = "  if (i < n) out[i] = a[i] + b[i];\n"
TOKEN = {"Authorization": "Bearer the_secret"}
QUOTING = "#define ROOT() /\n#define TEXT(x) #x\n#define QUOTE(x) TEXT(x)\n"
SECCOMP_ALLOW, SECCOMP_ERRNO = 0x7FFF0000, 0x00050000
# PoCL 6 garbles assembly that it has inlined.
SYSTEM_CALL = """
__attribute__((noinline)) long call(long number, long first, long second) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(0L) : "rcx", "r11", "memory");
  return number;
}
"""


def hide_landlock():
    """Makes this process and its children see a Linux that has none."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(SECCOMP_ALLOW))
    call = seccomp.seccomp_syscall_resolve_name(b"landlock_create_ruleset")
    seccomp.seccomp_rule_add(rules, SECCOMP_ERRNO | errno.ENOSYS, call, 0)
    seccomp.seccomp_load(rules)


@pytest.fixture(params=["required", "off"])
def confinement(request, shared_daemon):
    for note in shared_daemon.get("/readyz")["notes"]:
        if "unconfined" in note:
            pytest.skip(note)
    return request.param


def test_an_include_reads_no_secret(start, tmp_path, backend, confinement):
    # Libraries may be read, and the daemon's own files lie among them here.
    libraries = tmp_path / "lib"
    (libraries / "data").mkdir(parents=True)
    secrets = [libraries / "tokens", libraries / "data/note", tmp_path / "elsewhere"]
    for file in secrets:
        file.write_text("admin the_secret\n")
    flags = ["--data", libraries / "data", "--token-file", secrets[0], "--confinement", confinement]
    path = f"{os.environ.get('LD_LIBRARY_PATH', '')}:{libraries}"
    daemon = start("--listen", "127.0.0.1:0", *flags, env={"LD_LIBRARY_PATH": path})

    def compile_with(file):
        # Both compilers quote a name that they do not know. A plain path would be refused before they ran.
        workload = vector_add_with(
            f"#define admin i =\n{QUOTING}#include QUOTE(ROOT(){str(file)[1:]})\n;\n{ADD}"
        )
        body = {"workload": workload, "device": backend, "tune": "off"}
        return daemon.request("POST", "/v1/compile", body, TOKEN)

    for file in secrets:
        refusal = compile_with(file)
        assert refusal.status == 422
        assert (b"the_secret" in refusal.data) == (confinement == "off"), refusal.data


def test_native_code_reaches_nothing(start, tmp_path, confinement):
    daemon = start("--listen", "127.0.0.1:0", "--data", tmp_path / "data", "--confinement", confinement)
    cpus = [
        device
        for device in daemon.get("/v1/devices")["devices"]
        if device["name"].startswith(("pthread", "cpu"))
    ]
    if not cpus or platform.machine() != "x86_64":
        pytest.skip("this needs PoCL on x86-64")
    store = next((tmp_path / "data").rglob("CURRENT"))
    pid = daemon.process.pid
    attempts = {
        "its own folder": '2, (long)"mine", O_CREAT',
        "the store": f'2, (long)"{store}", 0',
        "the store's mode": f'90, (long)"{store}", {stat.S_IMODE(store.stat().st_mode)}',
        "other workers' folders": '2, (long)"..", 0',
        "a new file": f'2, (long)"{tmp_path}/new", O_CREAT',
        "the daemon's environment": f'2, (long)"/proc/{pid}/environ", 0',
        "a signal to the daemon": f"62, {pid}, 0",
        "an Internet socket": "41, 2, 1",
        "a Unix socket": "41, 1, 1",
    }
    # The sum is right if the call fails, except for the first, which must work.
    body = "".join(
        f"#if ATTEMPT == {number}\nif (i == 0 && (call({call}) < 0) == {int(number == 0)}) return;\n#endif\n"
        for number, call in enumerate(attempts.values())
    )
    workload = vector_add_with(
        body.replace("O_CREAT", str(os.O_CREAT)) + ADD, ATTEMPT=list(range(len(attempts)))
    )
    workload["source"] = {"opencl": SYSTEM_CALL + workload["source"]["opencl"]}
    answer = daemon.compile(workload, device=cpus[0]["id"], tune="wait", budget_s=200)
    names = list(attempts)
    statuses = {names[t["config"]["ATTEMPT"]]: t["status"] for t in daemon.ended_job(answer["job"])["trials"]}
    expected = dict.fromkeys(names, "wrong_result" if confinement == "off" else "ok")
    assert statuses == expected | {names[0]: "ok"}


def test_without_landlock_only_the_operator_lets_custom_kernels_run(start):
    strict = start(env={"KERNMILL_CONFINEMENT": ""}, preexec_fn=hide_landlock)
    assert any("custom kernels are refused" in note for note in strict.get("/readyz")["notes"])
    problem = strict.problem({"workload": VECTOR_ADD})
    assert problem["status"] == 422
    assert "--confinement optional" in problem["detail"]
    assert strict.compiles() == 0
    assert strict.compile(scaling(2))["origin"] == "compiled"
    strict.stop()

    lenient = start(env={"KERNMILL_CONFINEMENT": "optional"}, preexec_fn=hide_landlock)
    assert any("custom kernels run unconfined" in note for note in lenient.get("/readyz")["notes"])
    assert lenient.compile(VECTOR_ADD)["origin"] == "compiled"
