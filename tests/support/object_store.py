"""A real S3 server, SeaweedFS, on the loopback address."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

KEY_ID, SECRET = "dummy-key-id", "dummy-secret-0123456789"

_PORTS = [
    f"{service}.port{kind}"
    for service in ("master", "volume", "filer", "s3")
    for kind in ("", ".grpc")
]


class ObjectStore:
    def __init__(self, folder, host="127.0.0.1"):
        """Only S3 itself listens on `host`."""
        self.folder, self.host = Path(folder), host
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self.ports = {
                name: each.getsockname()[1] for name, each in zip(_PORTS, sockets, strict=True)
            }
        self.endpoint = f"http://{host}:{self.ports['s3.port']}"
        user = {
            "name": "tests",
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))

    @property
    def env(self):
        """Points every S3 client at this server and nowhere else."""
        return {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(self.folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "none"),
            "no_proxy": self.host,
        }

    def start(self):
        options = {
            **self.ports,
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "s3": "true",
            "s3.config": self.folder / "s3.json",
            "s3.ip.bind": self.host,
            "s3.port.iceberg": 0,
        }
        line = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(line, cwd=self.folder, stdout=log, stderr=log)
        try:
            self._wait_until_writable()
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _wait_until_writable(self):
        import s3fs

        client = s3fs.S3FileSystem(key=KEY_ID, secret=SECRET, endpoint_url=self.endpoint)
        deadline = time.monotonic() + 120
        while True:
            try:
                socket.create_connection((self.host, self.ports["s3.port"])).close()
                client.mkdirs("bucket", exist_ok=True)
                return client.pipe_file("bucket/ready", bytes(2**12))
            except OSError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((self.folder / "log").read_text()[-2000:]) from None
                time.sleep(0.1)
