"""The daemon's HTTP API."""

import hashlib
import http.client
import ipaddress
import json
import os
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

from kernmill._errors import ArgumentError, DaemonError, UnreachableError
from kernmill._owner import objection_to_owner

_DEFAULT_URL = "http://127.0.0.1:7433"
# A daemon that is busy says when to come back. It is believed this often, and for this long each time.
_RETRIES = 3
_LONGEST_PAUSE_S = 10


def _plain(value: Any) -> Any:
    """Sizes and attributes often arrive as NumPy's numbers or arrays."""
    if not hasattr(value, "tolist"):
        raise ArgumentError(f"a workload holds only what JSON can, and {value!r} is a {type(value).__name__}")
    return value.tolist()


def _is_daemon_address(url: str) -> bool:
    try:
        address = urlsplit(url)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        return False


def _stays_on_this_host(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    # A daemon on every address announces the unspecified one, and Linux takes that for loopback.
    return address.is_loopback or address.is_unspecified


def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as failure:
        raise ArgumentError(f"cannot read certificates from {ca_file}: {failure}") from None


class Connection:
    """Thread safe and fork safe, since each request has its own socket."""

    def __init__(
        self, url: str | None, token: str | None, ca_file: str | None, timeout: float | None
    ) -> None:
        url, token = (url or "").strip(), (token or "").strip()
        self._is_default = not url
        url = url or _DEFAULT_URL
        self.url = url if "://" in url else f"http://{url}"
        if not _is_daemon_address(self.url) or " " in url or "@" in url:
            raise UnreachableError(f"{url!r} is not a daemon's address, such as http://127.0.0.1:7433")
        if not (token.isascii() and token.isprintable()):
            raise ArgumentError("the token has a line break or another character that a header cannot hold")
        self._address = urlsplit(self.url)
        is_exposed = (
            token and self._address.scheme == "http" and not _stays_on_this_host(self._address.hostname)
        )
        if is_exposed and os.environ.get("KERNMILL_ALLOW_PLAIN_HTTP", "").strip() != "1":
            raise ArgumentError(
                f"will not send a token to {self.url} in the clear; "
                "use https://, or set KERNMILL_ALLOW_PLAIN_HTTP=1"
            )
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout = timeout
        self._tls = _tls_context(ca_file) if self._address.scheme == "https" else None

    def get(self, path: str) -> Any:
        return self._parse(self._request("GET", path))

    def post(self, path: str, body: object) -> Any:
        return self._parse(self._request("POST", path, json.dumps(body, default=_plain).encode()))

    def binary(self, digest: str) -> bytes:
        code = self._request("GET", f"/v1/binaries/{digest}")
        if hashlib.sha256(code).hexdigest() != digest:
            raise UnreachableError(f"the binary {digest} from {self.url} does not match its digest")
        return code

    def _parse(self, reply: bytes) -> Any:
        try:
            return json.loads(reply)
        except ValueError:
            raise UnreachableError(
                f"{self.url} is not a Kernmill daemon: it answered {reply[:200]!r}"
            ) from None

    def _request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        response, reply = self._exchange(method, path, body)
        for _ in range(_RETRIES):
            pause = response.getheader("Retry-After", "")
            if response.status == http.client.OK or not pause.isdecimal():
                break
            time.sleep(min(int(pause), _LONGEST_PAUSE_S))
            response, reply = self._exchange(method, path, body)
        if response.status == http.client.OK:
            return reply
        if "problem+json" in response.getheader("Content-Type", ""):
            raise DaemonError(response.status, self._parse(reply))
        detail = (
            f"{self.url} answered {response.status} {response.reason}: {reply[:200].decode(errors='replace')}"
        )
        raise DaemonError(response.status, {"detail": detail})

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[http.client.HTTPResponse, bytes]:
        host, timeout = self._address.netloc, self._timeout
        connection = (
            http.client.HTTPSConnection(host, timeout=timeout, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host, timeout=timeout)
        )
        headers = self._headers if body is None else {**self._headers, "Content-Type": "application/json"}
        try:
            connection.connect()
            if self._is_default and (objection := objection_to_owner(connection.sock)):
                raise UnreachableError(
                    f"will not use the daemon at {self.url}: {objection}. "
                    "Its kernels would run as you. If you trust it, name it in KERNMILL_URL."
                )
            connection.request(method, self._address.path.rstrip("/") + path, body, headers)
            response = connection.getresponse()
            return response, response.read()
        except UnreachableError:
            raise
        except ssl.SSLCertVerificationError as failure:
            raise UnreachableError(
                f"the certificate of {self.url} is not trusted: {failure.verify_message}. "
                "KERNMILL_CA_FILE may name a file of certificates that vouch for it."
            ) from failure
        except (OSError, http.client.HTTPException) as failure:
            raise UnreachableError(
                f"cannot reach the daemon at {self.url}: {failure}. "
                "Start one with `kernmill serve`, or name another in KERNMILL_URL."
            ) from failure
        finally:
            connection.close()
