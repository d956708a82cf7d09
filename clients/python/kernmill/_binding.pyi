"""The native runner. Its source is in ../binding. Whatever waits releases the GIL, and ends at Ctrl-C."""

from typing import Any, NewType

from kernmill._runner import Options

SourceHandle = NewType("SourceHandle", object)
RunnerHandle = NewType("RunnerHandle", object)

def open_daemon(
    url: str, token: str, ca_file: bytes, timeout_s: float | None, tag: str, program: bytes, /
) -> SourceHandle:
    """Sends nothing. An empty string is taken from the environment. `program` starts a private daemon."""

def open_bundle(file: bytes, trusted_keys: bytes, /) -> SourceHandle: ...
def get(daemon: SourceHandle, path: str, /) -> str:
    """The JSON text of one of the daemon's routes."""

def device_names(backend: str, /) -> tuple[str, ...]:
    """This machine's, by ordinal. Raises DeviceError if there are none."""

def create(
    source: SourceHandle, workload: str, weights: dict[str, tuple[Any, int]], options: Options, /
) -> RunnerHandle:
    """A weight is a NumPy array, which must not change, and an id. Those with one id share an upload."""

def load(source: SourceHandle, folder: bytes, math: str | None, options: Options, /) -> RunnerHandle: ...
def names(runner: RunnerHandle, /) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Those of the inputs that are not weights, of the outputs and of the sizes."""

def run(
    runner: RunnerHandle,
    inputs: tuple[Any, ...],
    outputs: tuple[Any, ...] = (),
    sizes: dict[str, int] = ...,
    whole: Any = None,
    /,
) -> tuple[Any, ...]:
    """The arrays are in the order of their names. Gives all outputs, and allocates those that are None.
    If `whole` is a dense vector, an input may be an int: the element of `whole` at which it starts."""

def answer(runner: RunnerHandle, known_id: str, /) -> str | None:
    """The JSON text of the answer that has the next call's plan, or None if the plan has that id."""

def freeze(runner: RunnerHandle, frozen: bool, /) -> None: ...
