"""A real S3 server on loopback."""

import os
import socket
import subprocess

from harness import ROOT, eventually

MINIO = ROOT / ".cache" / "s3" / "bin" / "minio"
USER, PASSWORD = "kernmill", "kernmill-test-password"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Minio:
    def __init__(self, folder):
        self.address = f"127.0.0.1:{free_port()}"
        settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "BROWSER": "off", "UPDATE": "off"}
        settings["SITE_REGION"] = "us-east-1"
        self.process = subprocess.Popen(
            [MINIO, "server", "--quiet", "--address", self.address, folder / "data"],
            env={"HOME": folder, "PATH": os.environ["PATH"]} | {f"MINIO_{k}": v for k, v in settings.items()},
        )
        eventually(lambda: self.process.poll() is not None or self.call("PUT", "/team") is not None)
        assert self.process.poll() is None, "MinIO did not start"

    def stop(self):
        self.process.kill()
        self.process.wait()

    def make_locked_bucket(self, name):
        """One whose objects are all kept for a day."""
        rule = "<Rule><DefaultRetention><Mode>GOVERNANCE</Mode><Days>1</Days></DefaultRetention></Rule>"
        enabled = "<ObjectLockEnabled>Enabled</ObjectLockEnabled>"
        lock = f"<ObjectLockConfiguration>{enabled}{rule}</ObjectLockConfiguration>"
        assert self.call("PUT", f"/{name}", "--header", "x-amz-bucket-object-lock-enabled: true") is not None
        assert self.call("PUT", f"/{name}?object-lock=", "--data-binary", lock) is not None

    def call(self, method, path, *options):
        """The reply's body, or None if the request fails."""
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{USER}:{PASSWORD}"]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        words = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            *signing,
            *options,
            "-X",
            method,
            f"http://{self.address}{path}",
        ]
        result = subprocess.run(words, capture_output=True, text=True, check=False)
        return result.stdout if result.returncode == 0 else None

    def environment(self, address=None):
        return {
            "AWS_ENDPOINT_URL_S3": f"http://{address or self.address}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_SESSION_TOKEN": "",
        }
