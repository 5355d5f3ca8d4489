#!/usr/bin/env python3
"""Reading from a real S3 server that checks signatures, through a proxy that can add faults."""

import gzip
import io
import os
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from lib import servers, support, tap
from lib.support import np, numbered, read, refused, same, stloader, test_on_devices

tap.need_for_all(servers.need_curl)
port, client = tap.need_for_all(servers.start_seaweedfs)
proxy = servers.Server(upstream=("127.0.0.1", port))
os.environ["AWS_ENDPOINT_URL"] = proxy.url
OPTIONS = {"key": servers.KEY, "secret": servers.SECRET, "endpoint_url": proxy.url}
for bucket in "data", "public":
    client.create_bucket(Bucket=bucket)


def saved_by(save, *args, **keywords):
    file = io.BytesIO()
    save(file, *args, **keywords)
    return file.getvalue()


def put(key, content, bucket="data"):
    body = content if isinstance(content, bytes) else saved_by(np.save, content)
    client.put_object(Bucket=bucket, Key=key, Body=body)
    return f"s3://{bucket}/{key}"


def opened(source, **options):
    return stloader.open(source, storage_options=OPTIONS, **options)


ROWS = numbered(8192, 256)
for n, part in enumerate(np.split(ROWS, 4)):
    put(f"rows/part-{n * 4}.npy", part)


@test_on_devices("a glob, a folder and a list give the rows, in natural order")
def _(device):
    put("rows/_SUCCESS", b"")
    put("rows/deeper/part-1.npy", numbered(1))
    listed = [f"s3://data/rows/part-{n}.npy" for n in (0, 4, 8, 12)]
    patterns = "rows/part-*.npy", "r?ws/[p]art-*", "rows/", "rows"
    for source in *(f"s3://data/{pattern}" for pattern in patterns), listed:
        same(read(opened(source), device), ROWS)


@tap.test("every format that local files have")
def _():
    values, tokens = numbered(3000, 8), np.arange(5000, dtype="u2")
    tensors = tap.need("safetensors.numpy").save({"x": values, "y": values[:2]})
    put("formats/m.safetensors.index.json", b'{"weight_map": {"x": "a.safetensors"}}')
    prefixed = np.hstack([np.full((3000, 1), 8, "i4"), values])
    for name, content, options, expected in [
        ("f.npy", np.asfortranarray(values), {}, values),
        ("a.npy.gz", gzip.compress(saved_by(np.save, ROWS), 1), {}, ROWS),
        ("a.npz", saved_by(np.savez, w=tokens, x=values), {"key": "x"}, values),
        ("z.npz", saved_by(np.savez_compressed, w=tokens, x=values), {"key": "x"}, values),
        ("a.safetensors", tensors, {"key": "x"}, values),
        ("llmc.bin", struct.pack("<3i1012x", 20240520, 1, 5000) + tokens.tobytes(), {}, tokens),
        ("raw.bin", tokens.tobytes(), {"dtype": "u2"}, tokens),
        ("empty.bin", b"", {"dtype": "u2"}, tokens[:0]),
        ("a.ivecs", prefixed.tobytes(), {}, values),
        ("a.ibin", struct.pack("<II", 3000, 8) + values.tobytes(), {}, values),
        ("a-idx1", struct.pack(">II", 0x801, 3) + b"abc", {}, np.frombuffer(b"abc", "u1")),
    ]:
        address = put(f"formats/{name}", content)
        for cache in None, tap.path("formats-cache"):
            same(read(opened(address, cache_dir=cache, **options)), expected)
    same(read(opened("s3://data/formats/m.safetensors.index.json")), values)
    put("formats/raw.idx", b"MMIDIDX\0\0" + struct.pack("<QB", 1, 8))
    with refused(ValueError, "raw.idx", "uint16", "int32"):
        opened("s3://data/formats/raw.bin", dtype="int32")


@tap.test("keys with spaces, signs and other letters")
def _():
    names = ["a b", "a+b", "a%20b", "100%", "é數", "a&b=<c>", "a#b", "x[1]", "x1", "why?", "~'\""]
    for n, name in enumerate(names):
        put(f"odd keys+/{name}.npy", np.array([n]))
    for n, name in enumerate(names):
        same(read(opened(f"s3://data/odd keys+/{name}.npy")), np.array([n]))
    tap.equal(sorted(read(opened("s3://data/odd keys+/*.npy"))), list(range(len(names))))


@tap.test("a listing of more than one page")
def _():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: put(f"many/{n}", struct.pack("<i", n)), range(1010)))
    proxy.forget()
    array = opened("s3://data/many/*", dtype="int32")
    tap.equal(len({path for path, _ in proxy.requests}), 2 + 1010)
    same(read(array), np.arange(1010, dtype="i4"))


@tap.test("credentials come from the environment or a profile, with botocore or without")
def _():
    keys = {"AWS_ACCESS_KEY_ID": servers.KEY, "AWS_SECRET_ACCESS_KEY": servers.SECRET}
    with mock.patch.dict(os.environ, keys):
        tap.equal(len(stloader.open("s3://data/rows/")), len(ROWS))
        with mock.patch.dict("sys.modules", {"botocore.session": None}):
            tap.equal(len(stloader.open("s3://data/rows/")), len(ROWS))
        info = support.run([tap.BUILD / "stloader-info", "s3://data/rows/part-0.npy"])
        assert "int32, shape (2048, 256)" in info.stdout, info.stdout

    direct = f"http://127.0.0.1:{port}"
    tap.path("config").write_text(
        f"[profile lab]\nendpoint_url = {direct}\nregion = eu-west-1\n"
        f"aws_access_key_id = {servers.KEY}\naws_secret_access_key = {servers.SECRET}\n"
    )
    proxy.forget()
    with mock.patch.dict(os.environ, AWS_CONFIG_FILE=str(tap.path("config"))):
        options = {"profile": "lab", "endpoint_url": direct}
        tap.equal(len(stloader.open("s3://data/rows/", storage_options=options)), len(ROWS))
        with refused(ValueError, "missing"):
            stloader.open("s3://data/rows/", storage_options={"profile": "missing"})
    tap.equal(proxy.requests, [])


@tap.test("a public bucket needs anon, and a private one the right secret")
def _():
    address = put("a.npy", numbered(3), "public")
    with refused(PermissionError, "no credentials", '"anon": True'):
        stloader.open(address)
    same(read(stloader.open("s3://public/*", storage_options={"anon": True})), numbered(3))
    with refused(PermissionError, "rows/part-0.npy", "403"):
        stloader.open("s3://data/rows/part-0.npy", storage_options={"anon": True})
    with refused(PermissionError, "SignatureDoesNotMatch"):
        stloader.open("s3://data/rows/", storage_options=OPTIONS | {"secret": "wrong"})


@tap.test("what is missing is named")
def _():
    for address, words in [
        ("s3://data/none.npy", "NoSuchKey"),
        ("s3://data/none-*.npy", "matches the glob"),
        ("s3://data/none/", "in the folder"),
        ("s3://no-bucket/a.npy", "404"),
    ]:
        with refused(FileNotFoundError, address, words):
            opened(address)


@tap.test("a signed URL is no glob, and its signature stays out of messages and pickles")
def _():
    place = {"Bucket": "data", "Key": "rows/part-0.npy"}
    url = client.generate_presigned_url("get_object", place)
    signature = url.rpartition("X-Amz-Signature=")[2]
    array = stloader.open(url)
    same(read(array), ROWS[:2048])
    assert signature.encode() not in pickle.dumps(array)
    try:
        stloader.open(url.replace("part-0", "part-4"))
    except PermissionError as error:
        assert "part-4.npy" in str(error) and signature not in str(error), error
    else:
        raise AssertionError("a signature for another key was accepted")


@test_on_devices("an epoch in which a tenth of the requests fail has every row once")
def _(device):
    fault = servers.mixed_faults(0.1)
    options = {
        "shuffle": "block",
        "shuffle_window": "1MiB",
        "block_bytes": "16KiB",
        "with_index": True,
    }
    with proxy.faulty(fault):
        loader = support.loader_on(device, opened("s3://data/rows/"), 256, io="pread", **options)
        with loader:
            batches = [[support.to_host(part) for part in batch] for batch in loader]
    ids, rows = sorted(map(np.concatenate, zip(*batches, strict=True)), key=np.ndim)
    same(np.sort(ids), np.arange(len(ROWS)))
    same(rows, ROWS[ids])
    assert fault.count >= 14, fault.count


@tap.test("an object that is replaced after opening is an error, never a mix")
def _():
    array = opened(put("changing.npy", numbered(100)))
    put("changing.npy", numbered(100) + 1)
    with refused(OSError, "changing.npy", "has changed"):
        read(array)


tap.done()
