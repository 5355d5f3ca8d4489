#!/usr/bin/env python3
"""Writes small valid files for each fuzz target under the given folder."""

import gzip
import io
import itertools
import json
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path
from unittest import mock

DATA = bytes(range(240))
DESCRS = [
    "'>u2'",
    "'|b1'",
    "'<V2'",
    "'<U3'",
    "'|O'",
    "'<M8[ns]'",
    "[('a', '<i4'), ('', '|V2'), (('title', 'b'), '>f2', (2,))]",
    r"[(u'\xe9\u6570\'', [('x', ('|u1', (2,)), 2), (np.str_('y'), '|S3')])]",
]
# The first byte of an input: a variant, `rows`, and a second opening inside gzip.
CHOICES = [0x00, 0x01, 0x02, 0x03, 0x08, 0x24, 0x2C]


def npy(descr="'<i2'", shape="(2, 3, 4)", fortran=False, version=1):
    header = f"{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }} \n".encode()
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + DATA


def npz(method, zip64_limit, names=("a.npy", "b.npy")):
    out = io.BytesIO()
    with mock.patch("zipfile.ZIP64_LIMIT", zip64_limit), zipfile.ZipFile(out, "w", method) as z:
        for i, name in enumerate(names):
            z.writestr(name, npy(fortran=bool(i)))
    return out.getvalue()


def safetensors(*tensors):
    header, end = {"__metadata__": {"note": 'a "b"'}}, 0
    for i, (dtype, shape, size) in enumerate(tensors):
        header[f"t{i}"] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + DATA[:end]


def arrow():
    """Without pyarrow there are no seeds, and the target would not get past the schema."""
    try:
        import pyarrow as pa
    except ImportError:
        print("seeds.py: the arrow target needs pyarrow for its seeds", file=sys.stderr)
        return []
    tensor = pa.fixed_shape_tensor(pa.int8(), (1, 2))
    pairs = pa.array([[1, 2], None, [3, 4]], tensor.storage_type)
    columns = [
        {"a": [[1], None, [2, 3]], "b": [True, None, False], "c": [0.5, 1.5, 2.5]},
        {"a": [{"b": [[1, 2]], "c": "x"}, None, {"b": [None, [3, 4]], "c": "yz"}]},
        {"a": pa.array(["x", None, "x"]).dictionary_encode(), "b": tensor.wrap_array(pairs)},
        {"a": pa.array(["x", None, "more than twelve"], pa.string_view()), "b": [b"1", b"", b"2"]},
    ]
    files = []
    for table in map(pa.table, columns):
        for new, codec in itertools.product(
            (pa.ipc.new_stream, pa.ipc.new_file), (None, "lz4", "zstd")
        ):
            out, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression=codec)
            with new(out, table.schema, options=options) as writer:
                writer.write_table(table, 2)
            files.append(out.getvalue())
    return files


def tar(dialect, *members):
    """Its headers have an "S" for a checksum, which the target works out."""
    blocks = b""
    for name, data in members:
        header = tarfile.TarInfo(name)
        header.size = len(data)
        blocks += header.tobuf(dialect) + data + bytes(-len(data) % 512)
    file = bytearray(blocks + bytes(100))
    for at in range(0, len(blocks), 512):
        if file[at + 257 : at + 262] == b"ustar":
            file[at + 148] = ord("S")
    return bytes(file)


def images():
    from PIL import Image

    image, exif, files = Image.radial_gradient("L").resize((35, 33)), Image.Exif(), []
    exif[0x112] = 6
    for mode, kind, options in [
        ("RGB", "JPEG", {}),
        ("CMYK", "JPEG", {"progressive": True}),
        ("L", "JPEG", {"restart_marker_blocks": 2}),
        ("P", "PNG", {}),
        ("RGBA", "WEBP", {}),
        ("RGB", "WEBP", {"lossless": True}),
    ]:
        for metadata in {}, {"exif": exif}:
            out = io.BytesIO()
            image.convert(mode).save(out, kind, **options, **metadata)
            files.append(out.getvalue())
    return files


def chunks():
    """A chunk of 240 bytes in each compressor's format, after the header that chunks.c reads."""
    literals = b"\xf0\xe1" + DATA
    encoded = {
        (1, 0): zlib.compress(DATA),
        (8, 2): gzip.compress(DATA[:9]) + gzip.compress(DATA[9:]),
        (3, 0): b"\x28\xb5\x2f\xfd\x00\x38" + struct.pack("<I", 240 << 3 | 1)[:3] + DATA,
        (4, 0): b"\x02\x01\x30\x01" + struct.pack("<5I", 240, 240, 266, 20, 242) + literals,
        (5, 0): b"\x04\x22\x4d\x18\x60\x40\x82" + struct.pack("<I", 242) + literals + bytes(4),
        (6, 0): struct.pack("<I", 240) + literals,
        (7, 0): struct.pack(">QII", 240, 240, 242) + literals,
        (9, 8): bytes(244),
    }
    return [bytes([*codecs, 0, 119, 0, 1, *bytes(6)]) + data for codecs, data in encoded.items()]


def states():
    """A state of each order, with ordinary numbers and with the largest that are allowed."""
    most = 2**63 - 1
    common = {"version": 1, "rows": 100, "epoch_rows": 100, "position": 24, "block_rows": 4}
    digests = {"weights": "0" * 8, "shards": "00000001" + "0" * 24}
    numbers = [
        {"seed": 7, "epoch": 2, "window_rows": 32, "lanes": 3, "lane_batch": 4},
        {"seed": str(2**64 - 1), "epoch": most, "window_rows": most, "lanes": 2**32 - 1}
        | {"lane_batch": 2**30},
    ]
    orders = ["none", "full", "block", "mix-none", "mix-full", "mix-block", "weights"]
    return [
        json.dumps({"shuffle": order} | common | digests | each).encode()
        for order in orders
        for each in numbers
    ]


def seeds():
    found = {
        "npy": [npy(descr, "(3,)") for descr in DESCRS]
        + [npy(fortran=True), npy(shape="(np.int64(3), 2L)", version=3)],
        "npz": [npz(method, limit) for method in (0, 8) for limit in (1, 1 << 31)]
        + [npz(0, 1 << 31, ["model/data.pkl"])],
        "safetensors": [
            safetensors(("F32", [2, 3], 24)),
            safetensors(("U8", [3], 3), ("BF16", [0, 2], 0), ("F8_E8M0", [2], 2), ("F4", [2], 1)),
        ],
        "llmc": [
            struct.pack("<3i1012x", magic, version, 20) + DATA
            for magic, version in ((20240520, 1), (20240801, 7))
        ],
        "idx": [
            struct.pack(">2x2B2I", code, 2, 6, 40 // size) + DATA
            for code, size in ((8, 1), (11, 2), (14, 8))
        ],
        "vecs": [(struct.pack("<i", dimension) + DATA[:8]) * 5 for dimension in (2, 8)],
        "bin": [struct.pack("<2I", 6, dimension) + DATA for dimension in (10, 40)],
    }
    files = [file for group in found.values() for file in group]
    found["gzip"] = [gzip.compress(file) for file in files] + [
        gzip.compress(file[:50]) + b"\0\0" + gzip.compress(file[50:]) for file in files
    ]
    found["detect"] = [*files, b"PAR1" + DATA + b"PAR1", b"\x80\x04\x95\2\0\0\0\0\0\0\0N."]
    found["descr"] = [descr.encode() for descr in [*DESCRS, ">c16", "bfloat16"]]
    found["index"] = [b'{"metadata": {"a": "\\u0000"}, "weight_map": {"t0": "x.safetensors"}}']
    found["sidecar"] = [b"MMIDIDX\0\0" + struct.pack("<QB", 1, 8), b"gpt2|2\n10\n10 T"]
    found["arrow"] = arrow()
    found["pair"] = [
        b"MMIDIDX\0\0" + struct.pack("<QBQQ2i2q3q", 1, 8, 2, 3, 20, 100, 0, 40, 0, 1, 2),
        struct.pack("<3Q", 20, 20, 120),
    ]
    found["folder"] = [b'{"_data_files": [{"filename": "x.ds"}]}', b'{"splits": ["train"]}']
    found["tar"] = [
        tar(tarfile.USTAR_FORMAT, ("a.jpg", DATA), ("a.cls", b"7"), ("b.jpg", b"")),
        tar(tarfile.GNU_FORMAT, ("a" * 120 + ".npy", npy()), ("b.npy", npy(shape="(1, 3, 4)"))),
        tar(tarfile.PAX_FORMAT, ("é.npy", npy(shape="()")), ("._b.cls", b"1")),
    ]
    found["image"] = images()
    found["chunk"] = chunks()
    found["state"] = states()
    found["slurm"] = [b"8(x2),4", b"1,16(x300)"]
    found["remote"] = [
        b"https://host/{1..3}/shard-{000..127}.tar?a={1..2}",
        b'HTTP/1.1 206 OK\r\nContent-Range: bytes 0-9/20\r\nContent-Length: 10\r\nETag: "a"\r\n'
        b"Retry-After: 1\r\nx-amz-bucket-region: eu-west-1\r\n",
        b"<ListBucketResult><IsTruncated>true</IsTruncated><EncodingType>url</EncodingType>"
        b"<NextContinuationToken>a&amp;&#x41;</NextContinuationToken>"
        b"<Contents><Key>d/a%20b+&#34;</Key></Contents></ListBucketResult>",
        b"s3://bucket/a b?",
        b"https://user:word@host/a b?query",
    ]
    return found


def main():
    for target, files in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for i, file in enumerate(files):
            for choice in CHOICES:
                (folder / f"seed-{i}-{choice}").write_bytes(bytes([choice]) + file)


if __name__ == "__main__":
    main()
