#!/usr/bin/env python3
"""Remote files on servers that are slow, fail, lie or redirect; and where secrets must not go."""

import datetime
import itertools
import json
import os
import pickle
import re
import socket
import threading
import time
from unittest import mock

from lib import servers, support, tap
from lib.support import np, numbered, read, refused, same, saved, stloader, warned

tap.need_for_all(servers.need_curl)
server = servers.Server()
os.environ["AWS_ENDPOINT_URL"] = server.url
tap.path("bucket").mkdir()
ROWS = numbered(8192, 256)
saved("bucket/rows.npy", ROWS)
saved("bucket/small.npy", numbered(3))
URL = f"{server.url}/bucket/rows.npy"
KEYS = {"key": servers.KEY, "secret": servers.SECRET, "token": "test-session-token"}
BLOCKS = {"shuffle": "block", "shuffle_window": "1MiB", "memory": "4MiB"}


def patience(attempts=3, seconds=15):
    return {"config_kwargs": {"retries": {"total_max_attempts": attempts}, "read_timeout": seconds}}


def first_requests(count, fault):
    numbers = itertools.count()
    return lambda request: next(numbers) < count and fault(request)


def replacing(pattern, text):
    """A fault that edits the head of each answer."""
    return lambda request: request.answer_altered(
        lambda head, body: (re.sub(pattern, text, head), body)
    )


def ignore_range(request):
    del request.headers["Range"]


@tap.test("after the last attempt, next names the object and the cause, and the state is good")
def _():
    array = stloader.open(URL, storage_options=patience())
    with support.loader_on("cpu", array, 256, **BLOCKS) as loader:
        rows = []
        with refused(OSError, "rows.npy", "503 SlowDown", "3 attempts"):
            for batch in loader:
                rows.append(batch.copy())
                server.fault = lambda request: request.refuse(503, "SlowDown")
        server.fault = lambda request: False
        loader.load_state_dict(loader.state_dict())
        rows += [batch.copy() for batch in loader]
    local = stloader.open(tap.path("bucket/rows.npy"))
    same(np.concatenate(rows), read(local, "cpu", 256, **BLOCKS))


@tap.test("each kind of lasting failure is named")
def _():
    for fault, cause in [
        (lambda request: request.stall(1), "timed out"),
        (lambda request: request.reset(), "2 attempts"),
        (lambda request: request.answer_altered(lambda head, _: (head, b"")), "partial"),
        (lambda request: request.refuse(429), "429"),
    ]:
        with server.faulty(fault), refused(OSError, "rows.npy", cause):
            stloader.open(URL, storage_options=patience(2, 0.3))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with refused(OSError, "connect", "4 attempts"):
            stloader.open(f"http://127.0.0.1:{unheard.getsockname()[1]}/a.npy")


@tap.test("retries back off, and obey Retry-After")
def _():
    times = []

    def throttle(request):
        times.append(time.monotonic())
        wait = {"Retry-After": 1} if len(times) == 1 else {}
        return len(times) < 5 and request.refuse(503, "SlowDown", wait)

    with server.faulty(throttle):
        stloader.open(URL)
    assert all(np.diff(times) >= [1, 0.05, 0.1, 0.2]), np.diff(times)


@tap.test("a body that breaks off is resumed where it ended")
def _():
    array = stloader.open(URL, storage_options=patience(2))[:2000]

    def cut(request):
        return request.answer_altered(lambda head, body: (head, body[:100_000]))

    with server.faulty(cut):
        same(read(array), ROWS[:2000])


@tap.test("a request that hangs is raced by a second")
def _():
    array = stloader.open(URL, storage_options=patience(1, 600))
    released, answered = threading.Event(), threading.Event()
    with server.faulty(first_requests(2, lambda request: released.wait(60) or answered.set())):
        same(read(array), ROWS)
    released.set()
    assert not answered.is_set()


@tap.test("closing a loader does not wait for a silent server")
def _():
    array = stloader.open(URL, storage_options=patience(1, 600))
    asked, released = threading.Event(), threading.Event()
    with server.faulty(lambda request: asked.set() or released.wait(600)):
        with support.loader_on("cpu", array, 256, **BLOCKS) as loader:
            iter(loader)
            assert asked.wait(60)
        names = [path.read_text() for path in tap.Path("/proc/self/task").glob("*/comm")]
    released.set()
    assert "stl-fetch\n" not in names


@tap.test("a server that ignores Range, or sends another one, never gives wrong rows")
def _():
    array = stloader.open(URL)
    with server.faulty(ignore_range):
        same(read(stloader.open(URL.replace("rows", "small"))[1:]), numbered(3)[1:])
        with refused(OSError, "rows.npy", "ignores Range"):
            stloader.open(URL)
        with refused(OSError, "rows.npy", "ignores Range"):
            read(array)
    for pattern, text in (rb"bytes \d+-", b"bytes 1-"), (rb"Content-Range", b"Other"):
        with server.faulty(replacing(pattern, text)), refused(OSError, "another range"):
            read(array)


@tap.test("a new version is noticed by its ETag, its time or its size")
def _():
    for hidden, rows in (b"Last-Modified", 100), (b"ETag", 100), (b"ETag|Last-Modified", 101):
        os.utime(saved("bucket/changing.npy", numbered(100)), (1, 1))
        with server.faulty(replacing(hidden, b"Other")):
            array = stloader.open(f"{server.url}/bucket/changing.npy")
            same(read(array), numbered(100))
            saved("bucket/changing.npy", numbered(rows) + 1)
            with refused(OSError, "changing.npy", "has changed"):
                read(array)


@tap.test("a listing that is paged gives every shard, and one that is cut is an error")
def _():
    tap.path("bucket/parts").mkdir()
    for n in range(7):
        saved(f"bucket/parts/{n} &+.npy", np.array([n]))
    with mock.patch.object(server, "keys_per_page", 2):
        same(read(stloader.open("s3://bucket/parts/", storage_options=KEYS)), np.arange(7))
    start = b"<ListBucketResult><IsTruncated>true</IsTruncated>"
    again = b"<NextContinuationToken>a</NextContinuationToken>"
    end = b"</ListBucketResult>"
    for page in (
        b"<html></html>",
        start.replace(b"true", b"false"),
        start + end,
        start + again + end,
    ):
        with (
            server.faulty(lambda request, page=page: request.send_bytes(200, page) or True),
            refused(OSError, "cannot list"),
        ):
            stloader.open("s3://bucket/parts/", storage_options=KEYS)


@tap.test("certificates are verified, and https never falls back to http")
def _():
    certificate = servers.make_certificate()
    secure = servers.Server(certificate=certificate)
    address, trusting = f"{secure.url}/bucket/rows.npy", {"client_kwargs": {"verify": certificate}}
    with refused(OSError, "certificate"):
        stloader.open(address)
    with refused(OSError, "certificate"):
        stloader.open("s3://bucket/rows.npy", storage_options=KEYS | {"endpoint_url": secure.url})
    with refused(OSError, "certificate"):  # it is for the address, and not for this name
        stloader.open(address.replace("127.0.0.1", "localhost"), storage_options=trusting)
    with refused(ValueError, "always verified"):
        stloader.open(address, storage_options={"client_kwargs": {"verify": False}})
    tap.equal(secure.requests, [])
    same(read(stloader.open(address, storage_options=trusting)), ROWS)
    with mock.patch.dict(os.environ, SSL_CERT_FILE=str(certificate)):
        server.forget()
        secure.fault = lambda request: request.refuse(302, "", {"Location": URL})
        with refused(OSError, "insecure"):
            stloader.open(address)
        tap.equal(server.requests, [])


@tap.test("no secret follows a redirect to another host")
def _():
    other = servers.Server()
    location = {"Location": f"http://localhost:{other.server_port}/bucket/rows.npy"}
    server.forget()
    with server.faulty(lambda request: request.refuse(307, "TemporaryRedirect", location)):
        with refused(OSError, "307", "endpoint_url"):
            stloader.open("s3://bucket/rows.npy", storage_options=KEYS)
        tap.equal(other.requests, [])
        address = URL.replace("//", "//user:hunter2@") + "?Signature=hunter2"
        same(read(stloader.open(address)), ROWS)
    assert all("Authorization" in headers for _, headers in server.requests)
    for path, headers in other.requests:
        tap.equal(path, "/bucket/rows.npy")
        tap.equal(sorted(headers), ["Accept", "Host", "Range", "User-Agent"])


@tap.test("signatures are botocore's, with a token, and for the region that the server names")
def _():
    auth, requests = tap.need("botocore.auth"), tap.need("botocore.awsrequest")
    credentials = tap.need("botocore.credentials").Credentials(*KEYS.values())
    region = {"x-amz-bucket-region": "eu-north-1"}

    def check_region(request):
        moved = "/eu-north-1/" not in request.headers["Authorization"]
        return moved and request.refuse(301, "PermanentRedirect", region)

    server.forget()
    with server.faulty(check_region):
        read(
            stloader.open(
                "s3://bucket/parts/*.npy", storage_options=KEYS | {"requester_pays": True}
            )
        )
    assert len(server.requests) > 8
    for path, headers in server.requests[1:]:
        signed = {name: value for name, value in headers.items() if name.startswith("x-amz-")}
        assert {"x-amz-security-token", "x-amz-request-payer"} <= signed.keys()
        request = requests.AWSRequest("GET", server.url + path, signed)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = auth.S3SigV4Auth(credentials, "s3", "eu-north-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        tap.equal(headers["Authorization"].rpartition("=")[2], signer.signature(text, request))


@tap.test("a profile gives the endpoint, and its credentials are renewed when they expire")
def _():
    tap.need("botocore")

    def issue(token):
        expiry = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=5)
        keys = {"AccessKeyId": "id", "SecretAccessKey": "secret", "SessionToken": token}
        tap.path("new").write_text(
            json.dumps({"Version": 1, "Expiration": expiry.isoformat()} | keys)
        )
        tap.path("new").replace(tap.path("issued"))
        other.fault = lambda request: (
            request.headers["x-amz-security-token"] != token and request.refuse(400, "ExpiredToken")
        )

    other = servers.Server()
    tap.path("config").write_text(
        f"[default]\ncredential_process = cat {tap.path('issued')}\nendpoint_url = {other.url}\n"
    )
    issue("first")
    with mock.patch.dict(os.environ, AWS_CONFIG_FILE=str(tap.path("config"))):
        del os.environ["AWS_ENDPOINT_URL"]
        found = {}
        stloader._remote._ask_botocore(None, False, found)
        # Nothing is opened unless the profile's endpoint is the one that would be used.
        tap.equal(found["endpoint_url"], other.url.encode())
        array = stloader.open("s3://bucket/rows.npy")
    issue("second")
    same(read(array), ROWS)
    del array
    deadline = time.monotonic() + 60
    while any(thread.name == "stl-credentials" for thread in threading.enumerate()):
        assert time.monotonic() < deadline, "the thread that renews them outlives the array"
        time.sleep(0.1)


@tap.test("no secret is in a message, a state, a pickle, the statistics or the cache")
def _():
    cache = tap.path("secret-cache")
    signed = URL.replace("//", "//user:hunter2@") + "?Signature=hunter2"
    texts = []
    for source in "s3://bucket/rows.npy", signed:
        array = stloader.open(source, storage_options=KEYS | patience(1), cache_dir=cache)

        def echo(request):
            body = f"<Error><Code>a {request.path}</Code>{request.headers}</Error>"
            return request.send_bytes(403, body.encode()) or True

        with server.faulty(echo):
            try:
                read(array)
            except PermissionError as error:
                texts.append(repr(error))
        with support.loader_on("cpu", array, 256, **BLOCKS) as loader:
            next(iter(loader))
            texts += [repr(item) for item in (loader.state_dict(), loader.stats(), array._recipe)]
            texts.append(repr(pickle.dumps(loader)))
        same(read(pickle.loads(pickle.dumps(array))), ROWS)
    tap.equal(len(texts), 10)
    files = [path for path in cache.rglob("*") if path.is_file()]
    everything = "".join(texts).encode() + b"".join(
        bytes(path) + path.read_bytes() for path in files
    )
    for secret in "hunter2", *KEYS.values():
        assert secret.encode() not in everything, secret


@tap.test("in another process, a pickle finds its own credentials, or says what it lacks")
def _():
    arrays = [
        stloader.open(source, storage_options=KEYS)
        for source in ("s3://bucket/rows.npy", URL + "?a")
    ]
    server.forget()
    support.run_python(
        """
        import pickle, sys, stloader
        assert len(pickle.loads(bytes.fromhex(sys.argv[1]))) == 8192
        try:
            pickle.loads(bytes.fromhex(sys.argv[2]))
            sys.exit("a URL's query was in the pickle")
        except ValueError as error:
            assert "call stloader.open in this process" in str(error)
        """,
        *(pickle.dumps(array).hex() for array in arrays),
        AWS_ACCESS_KEY_ID="its-own",
        AWS_SECRET_ACCESS_KEY="secret",
    )
    ((_, headers),) = server.requests
    assert "Credential=its-own/" in headers["Authorization"]


@tap.test("a forked child and its parent read side by side")
def _():
    support.run_python(
        """
        import os, sys, stloader
        array = stloader.open(sys.argv[1])
        def total():
            with stloader.Loader(array, 512, device="cpu", framework="numpy") as loader:
                return sum(int(batch.sum(dtype="i8")) for batch in loader)
        before = total()
        child = os.fork()
        assert total() == before == sum(range(8192 * 256))
        if child:
            assert os.waitpid(child, 0)[1] == 0
        """,
        URL,
    )


@tap.test("each rank fetches its own blocks, and little else")
def _():
    array = stloader.open(URL)
    for rank in range(4):
        server.forget()
        rows = read(array, "cpu", 256, rank=rank, world_size=4, **BLOCKS)
        assert rows.nbytes == ROWS.nbytes // 4 <= server.bytes_asked() <= 1.1 * rows.nbytes


@tap.test("local and remote files mix in one array and in one loader")
def _():
    local = tap.path("bucket/rows.npy")
    same(read(stloader.open([local, URL]), memory="6MiB"), np.concatenate([ROWS, ROWS]))
    with support.loader_on(
        "cpu", (stloader.open(local), stloader.open(URL)), 256, **BLOCKS | {"memory": "7MiB"}
    ) as loader:
        for first, second in loader:
            same(first, second)
    same(stloader.Table.load(URL, device="cpu", framework="numpy").numpy(), ROWS)


@tap.test("an order that takes a request for each small row is warned of")
def _():
    array = stloader.open(URL)

    def start(**options):
        with support.loader_on("cpu", array, **options) as loader:
            next(iter(loader))

    with warned('shuffle="block"'):
        start(batch_sampler=[[1, 500]], memory="2MiB")
    with warned('shuffle="block"'):
        start(batch_size=4, shuffle=True, memory="200KiB")
    with warned():
        start(batch_sampler=[[1, 500]], memory="2MiB", io="pread")
        start(batch_size=64, shuffle=True)
        start(batch_size=64, memory="2MiB")
        start(batch_size=64, **BLOCKS)


@tap.test("wrong settings are refused by name, without their values")
def _():
    for options, words in [
        ({"sekret": "hunter2"}, "'sekret'"),
        ({"key": "hunter2"}, "both key and secret"),
        ({"key": "a", "secret": "hunter2\r\nHeader: x"}, "printable"),
        ({"key": "a", "secret": "hunter2é"}, "printable ASCII"),
        ({"endpoint_url": server.url.replace("//", "//me:hunter2@")}, "no user name"),
        ({"client_kwargs": {"region_name": "a/b"}}, "region"),
        ({"config_kwargs": {"read_timeout": 0}}, "timeout"),
    ]:
        try:
            stloader.open(URL, storage_options=options)
            raise AssertionError(f"{options} was accepted")
        except ValueError as error:
            assert words in str(error) and "hunter2" not in str(error), error
    with refused(ValueError, "names no bucket"):
        stloader.open("s3://a@b/c.npy", storage_options=KEYS)


tap.done()
