"""Servers on loopback for the tests of remote files: SeaweedFS, which is a real S3 server, and one
that serves a folder or stands in front of another, and misbehaves on request.

Importing this makes sure that no setting of the machine sends a request anywhere else.
"""

import atexit
import contextlib
import http.client
import io
import json
import os
import random
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import time

from lib import support, tap

sys.path.insert(0, str(tap.ROOT / "tools"))
from remote_bench import server as folder_server

KEY, SECRET = "test-key-id", "test/secret+key"

for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
    no_proxy="*",
    NO_PROXY="*",
)


def need_curl():
    try:
        support.stloader._core.create_remote()
    except OSError as error:
        raise tap.Missing("curl", str(error)) from None


class Handler(folder_server.Handler):
    """Offers each request to the server's `fault`, which returns True if it has dealt with it."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        if not self.server.fault(self):
            self.answer()

    def answer(self):
        if not self.server.upstream:
            super().do_GET()
            return
        with contextlib.closing(http.client.HTTPConnection(*self.server.upstream)) as connection:
            connection.request("GET", self.path, headers=dict(self.headers))
            response = connection.getresponse()
            body = response.read()
        dropped = {"content-length", "transfer-encoding", "connection", "date", "server"}
        headers = {
            name: value for name, value in response.getheaders() if name.lower() not in dropped
        }
        self.send_bytes(response.status, body, headers)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.rfile.close()
        self.connection.close()
        return True

    def answer_altered(self, alter):
        """Sends `alter(head, body)` in place of the right answer, and then hangs up."""
        real, self.wfile = self.wfile, io.BytesIO()
        self.answer()
        head, body = self.wfile.getvalue().split(b"\r\n\r\n", 1)
        self.wfile = real
        head, body = alter(head, body)
        real.write(head + b"\r\nConnection: close\r\n\r\n" + body)
        self.close_connection = True
        return True

    def send_range(self, file, start, end):
        self.server.sent.append(end - start)
        self.wfile.write(os.pread(file.fileno(), end - start, start))

    def refuse(self, status, code="", headers=None):
        self.send_s3_error(status, code, headers)
        return True

    def stall(self, seconds):
        time.sleep(seconds)
        return self.reset()


def mixed_faults(share, seed=0):
    """A fault that makes this share of the requests fail, in every way that can pass."""
    draws = random.Random(seed)
    ways = [
        lambda request: request.refuse(500, "InternalError"),
        lambda request: request.refuse(503, "SlowDown"),
        lambda request: request.refuse(429),
        lambda request: request.refuse(400, "RequestTimeout"),
        lambda request: request.reset(),
        lambda request: request.stall(1),
        lambda request: request.answer_altered(lambda head, body: (head, body[: len(body) // 2])),
    ]

    def fault(request):
        if draws.random() >= share:
            return False
        fault.count += 1
        return ways[fault.count % len(ways)](request)

    fault.count = 0
    return fault


class Server(folder_server.Server):
    def __init__(self, upstream=None, certificate=None):
        """Serves the tests' folder, or passes requests on to the (host, port) `upstream`."""
        super().__init__(tap.path(""), handler=Handler)
        self.upstream = upstream
        self.requests = []  # the path and the headers of each
        self.fault = lambda request: False
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.url = self.url.replace("http:", "https:")
        self.start()

    @contextlib.contextmanager
    def faulty(self, fault):
        before, self.fault = self.fault, fault
        try:
            yield
        finally:
            self.fault = before

    def bytes_asked(self):
        """Counts ranges that end alike once, since a busy machine makes the client race some."""
        starts = {}
        for path, headers in self.requests:
            start, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
            starts[path, last] = min(start, starts.get((path, last), start))
        return sum(last + 1 - start for (_, last), start in starts.items())

    def forget(self):
        self.requests.clear()
        self.sent.clear()


def make_certificate():
    """Returns a file with a new key, and a certificate for 127.0.0.1 that this key has signed."""
    if not shutil.which("openssl"):
        raise tap.Missing("openssl", "the openssl program is missing")
    path = tap.path("certificate.pem")
    options = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
    names = "-addext subjectAltName=IP:127.0.0.1"
    support.run(
        ["openssl", "req", "-x509", *f"{options} {names}".split(), "-keyout", path, "-out", path]
    )
    return path


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def start_seaweedfs():
    """Returns the port of an S3 server, and a botocore client for it. KEY may do anything there,
    and anyone may read the bucket "public"."""
    program = shutil.which("weed")
    if not program:
        raise tap.Missing("seaweedfs", "the program weed, of SeaweedFS, is not on the PATH")
    sessions, config = tap.need("botocore.session"), tap.need("botocore.config")
    folder = tap.path("seaweedfs")
    folder.mkdir()
    owner = {"name": "owner", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identities = [
        owner | {"actions": ["Admin", "Read", "Write", "List"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    options = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "filer.localSocket": folder / "filer.sock",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
    }
    command = [program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    atexit.register(lambda: (process.kill(), process.wait()))

    client = sessions.Session().create_client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=config.Config(signature_version="s3v4"),
    )
    # With this header, SeaweedFS leaves the request after an empty object unanswered for a minute.
    client.meta.events.unregister("before-call.s3", tap.need("botocore.handlers").add_expect_header)
    deadline = time.monotonic() + 120
    while not _is_listening(ports["s3.port"]):
        assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
        time.sleep(0.2)
    return ports["s3.port"], client


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
