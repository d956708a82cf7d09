"""The way to a daemon, with the kernels that it has given."""

import os
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Literal

from kernmill._connection import Connection
from kernmill._kernel import Kernel


class Client:
    """Asks a daemon for kernels, and keeps the `max_kernels` most recently asked for. Thread safe.

    `url`, `token` and `ca_file` default to KERNMILL_URL, KERNMILL_TOKEN and KERNMILL_CA_FILE. `timeout`
    bounds the wait for each answer, in seconds; by default there is none, since a tune may have to queue.
    With no URL, the daemon at the default address must be this user's, root's or the system service's.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | None = None,
        timeout: float | None = None,
        max_kernels: int = 512,
    ) -> None:
        url = url or os.environ.get("KERNMILL_URL")
        token = token or os.environ.get("KERNMILL_TOKEN")
        self._connection = Connection(url, token, ca_file or os.environ.get("KERNMILL_CA_FILE"), timeout)
        self._max_kernels = max_kernels
        self._kernels: OrderedDict[str, Kernel] = OrderedDict()
        self._lock = threading.Lock()

    def devices(self) -> list[dict[str, Any]]:
        """The daemon's devices."""
        return list(self._connection.get("/v1/devices")["devices"])

    def compile(
        self,
        workload: Mapping[str, Any],
        *,
        device: str = "auto",
        tune: Literal["background", "wait", "off"] = "background",
        budget_s: float | None = None,
        max_scratch_bytes: int | None = None,
    ) -> Kernel:
        """Returns a kernel for the workload. The options are those of POST /v1/compile."""
        options = {
            "device": device,
            "tune": tune,
            "budget_s": budget_s,
            "max_scratch_bytes": max_scratch_bytes,
        }
        features = ["tensor_map", "ranges"] if workload.get("ranges") else ["tensor_map"]
        request: dict[str, Any] = {"workload": dict(workload), "features": features}
        request |= {name: value for name, value in options.items() if value is not None}
        key = repr(request)
        with self._lock:
            if key in self._kernels:
                self._kernels.move_to_end(key)
                return self._kernels[key]
        kernel = Kernel(self._connection, request)
        with self._lock:
            kernel = self._kernels.setdefault(key, kernel)
            if len(self._kernels) > self._max_kernels:
                self._kernels.popitem(last=False)
        return kernel
