import ctypes
import fcntl
import socket
import struct
from pathlib import Path

import pytest

import kernmill
from harness import Daemon
from s3 import MINIO, Minio


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    daemon = Daemon("--listen", "127.0.0.1:0", "--data", tmp_path_factory.mktemp("shared"))
    yield daemon
    assert daemon.stop() == 0


@pytest.fixture
def daemon(shared_daemon):
    """Shared, and idle at the start of each test. A test that needs a miss brings its own workload."""
    yield shared_daemon
    shared_daemon.cancel_jobs()


@pytest.fixture(params=["cuda", "opencl"])
def backend(request, shared_daemon):
    found = {device["backend"] for device in shared_daemon.get("/v1/devices")["devices"]}
    assert found, "the daemon found no device, not even PoCL"
    if request.param not in found:
        pytest.skip(f"this machine has no {request.param} device")
    return request.param


@pytest.fixture
def run(daemon, backend):
    """Runs an operator on NumPy arrays, with its first answer."""
    client = kernmill.Client(daemon.url)

    def run_workload(op, inputs, max_scratch_bytes=None, **attributes):
        shapes = {name: list(array.shape) for name, array in inputs.items()}
        dtype = next(iter(inputs.values())).dtype.name
        workload = {"op": op, "dtype": dtype, "inputs": shapes, **attributes}
        return client.compile(workload, device=backend, tune="off", max_scratch_bytes=max_scratch_bytes)(
            **inputs
        )

    return run_workload


@pytest.fixture
def asked(daemon, monkeypatch):
    """The workloads that a fresh PyTorch back end asks for, which NumPy then runs."""
    import torch  # Most tests run where it is not installed.

    from torch_interpreter import interpreting

    monkeypatch.setenv("KERNMILL_URL", daemon.url)
    torch.manual_seed(0)
    torch.compiler.reset()
    kernmill.torch.report(reset=True)
    with interpreting() as workloads:
        yield workloads


@pytest.fixture
def start(tmp_path):
    """Starts daemons of the test's own. By default they have the same data folder, as in a restart."""
    started = []

    def start_daemon(*flags, **options):
        started.append(
            Daemon(*(flags or ("--listen", "127.0.0.1:0", "--data", tmp_path / "data")), **options)
        )
        return started[-1]

    yield start_daemon
    for daemon in started:
        daemon.kill()


@pytest.fixture
def machine(start, tmp_path):
    def start_machine(name, *flags, env=None):
        return start("--listen", "127.0.0.1:0", "--data", tmp_path / name, *flags, env=env)

    return start_machine


@pytest.fixture
def own_network():
    """Nobody has the default address. Where Linux allows, the test has a network of its own."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with Path("/proc/thread-self/ns/net").open("rb") as home:
        if libc.unshare(new_network) != 0:
            try:
                socket.create_server(("127.0.0.1", 7433)).close()
            except OSError:
                pytest.skip("the default address is taken, and this user may not make a network namespace")
            yield
            return
        try:
            with socket.socket() as any_socket:
                set_flags, up = 0x8914, 1
                fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))
            yield
        finally:
            assert libc.setns(home.fileno(), new_network) == 0


@pytest.fixture
def reserve_port():
    """A socket that is bound and does not listen keeps connections off its port, but not a daemon."""
    held = []

    def reserve():
        held.append(socket.socket())
        held[-1].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held[-1].bind(("127.0.0.1", 0))
        return held[-1].getsockname()[1]

    yield reserve
    for each in held:
        each.close()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not MINIO.exists():
        pytest.skip(
            "there is no S3 server: ./dev test installs MinIO only if micromamba, mamba or conda is at hand"
        )
    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()
