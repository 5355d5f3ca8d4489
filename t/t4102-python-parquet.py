#!/usr/bin/env python3
"""Parquet and compressed Arrow must give the rows that were written, as plain Arrow does."""

import datetime
import io
import itertools
import os
import pickle
import warnings

from lib import arrow, chunked, ragged, tap
from lib.arrow import COLUMNS, pa, same_values, token_lists
from lib.chunked import check_randomly, explained, flip_byte, pick
from lib.support import loader_on, np, read, refused, same, stloader, test_on_devices, warned

pq = tap.need_for_all(lambda: tap.need("pyarrow.parquet"))


def as_parquet(columns, rows=3, name="table.parquet", **options):
    pq.write_table(pa.table(columns), tap.path(name), row_group_size=rows, **options)
    return tap.path(name)


def as_lz4(columns, rows=3):
    return arrow.written("lz4.arrow", columns, rows, compression="lz4")


def as_zstd(columns, rows=3):
    return arrow.written("zstd.arrows", columns, rows, stream=True, compression="zstd")


WRITERS = as_parquet, as_lz4, as_zstd


@tap.test("every type of column")
def _():
    columns = {key: pa.array(values, kind) for key, (kind, values, *_) in COLUMNS.items()}
    for write in WRITERS:
        arrays = stloader.open_all(write(columns | {"day": [datetime.date.today()] * arrow.ROWS}))
        tap.equal(list(arrays), list(COLUMNS))
        for key, (_, *expected) in COLUMNS.items():
            same_values(arrays[key], *expected)


@tap.test("members of structs, also in lists, and a column whose name has a dot")
def _():
    images = [{"bytes": bytes(range(n)), "path": None, "in": {"n": n}} for n in range(7)]
    boxes = [[{"x": k, "y": -k} for k in range(n)] for n in range(7)]
    for write in WRITERS:
        path = write(
            {
                "map": pa.array([[(1, 2)]] * 7, pa.map_(pa.int8(), pa.int8())),
                "image": images,
                "boxes": boxes,
                "image.in.n": np.arange(7) * 2,
            }
        )
        for key in "image.bytes", "image":
            same_values(
                stloader.open(path, key=key), [row["bytes"] for row in images], "uint8", (None,)
            )
        same_values(
            stloader.open(path, key="boxes.y"),
            [[box["y"] for box in row] for row in boxes],
            "int64",
            (None,),
        )
        same(read(stloader.open(path, key="image.in.n")), np.arange(7) * 2)
        with refused(ValueError, path.name, '"boxes.x"'):
            stloader.open(path, key="boxes")


@tap.test("tensor types, and a Hugging Face Array2D with a null")
def _():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(arrow.GRID)
    for write in WRITERS:
        same(read(stloader.open(write({"x": tensors}))), arrow.GRID)
    datasets = tap.need("datasets")
    features = datasets.Features({"x": datasets.Array2D((1, 1), "int64")})
    kind = features.arrow_schema.field("x").type
    column = kind.wrap_array(pa.array([[[2**53 + 1]], None, [[3]]], kind.storage_type))
    for write in WRITERS:
        with refused(ValueError, "row 1", "null"):
            stloader.open(write({"x": column}))
        same(read(stloader.open(write({"x": column}), fill=0)), [[[2**53 + 1]], [[0]], [[3]]])


@tap.test("a null is refused at open with its row, or is filled")
def _():
    pair = pa.list_(pa.int64(), 2)
    for kind, good, null, filled, shape in [
        (pa.int64(), 1, None, 9, ()),
        (pa.list_(pa.int64()), [1, 2], None, [], (None,)),
        (pa.list_(pa.int64()), [1, 2], [3, None], [3, 9], (None,)),
        (pair, [1, 2], [None, 4], [9, 4], (2,)),
        (pa.list_(pa.list_(pa.int64())), [[1, 2]], [[3, 4], None], [[3, 4], [9, 9]], (None, 2)),
        (pa.string(), "ab", None, "", (None,)),
    ]:
        column = pa.array([good] * 4 + [null, good], kind)
        paths = [write({"x": column}) for write in WRITERS]
        for path in *paths, as_parquet({"x": column}, name="bare.parquet", write_statistics=False):
            with refused(ValueError, "row 4", '"x"', path.name, "`fill`"):
                stloader.open(path)
            dtype = "uint8" if kind == pa.string() else "int64"
            same_values(stloader.open(path, fill=9), [good] * 4 + [filled, good], dtype, shape)
    for write in WRITERS:
        path = write({"x": pa.array([1, None], pa.uint8()), "s": [{"a": 1}, None], "y": [1, 2]})
        with refused(ValueError, "uint8", "300"):
            read(stloader.open(path, key="x", fill=300))
        same(read(stloader.open(path, key="s.a", fill=-1)), [1, -1])
        with warned("leaves out 2"):
            tap.equal(list(stloader.open_all(path)), ["y"])
        with refused(ValueError, "row 3", "inner list of length 1"):
            stloader.open(write({"x": [[], [[1, 2]], [], [[3, 4], [5]]]}))


@test_on_devices("random tables, codecs, row groups, views and orders")
def _(device):
    for _seed, rng in chunked.cases(device):
        shape, (group_rows, *_) = chunked.random_shape(rng)
        values = rng.integers(0, 99, shape).astype(pick(rng, arrow.NUMBERS))
        column = pa.array(values.ravel())
        for length in reversed(shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, length)
        options = {
            "compression": pick(rng, ["snappy", "zstd", "none"]),
            "use_dictionary": rng.random() < 0.5,
        }
        write = pick(rng, [lambda *given, options=options: as_parquet(*given, **options), *WRITERS])
        check_randomly(rng, stloader.open(write({"x": column}, group_rows)), values, device)


@test_on_devices("ragged columns of several files, padded, packed and shuffled beside labels")
def _(device):
    tokens = token_lists(900, 40)
    rows = [np.int64(row) for row in tokens]
    for write in WRITERS:
        paths = []
        for first, end in itertools.pairwise([0, 130, 130, 777, 900]):
            column = pa.array(tokens[first:end], pa.list_(pa.int64()))
            path = write({"x": column, "y": np.arange(first, end)}, 50)
            paths.append(path.rename(tap.path(f"{first}-{end}{path.suffix}")))
        fields = stloader.open_all(paths)
        fields["padded"] = fields["x"].pad(16)
        for shuffle, way in itertools.product([False, True, "block"], ["auto", "pread"]):
            sizes = {"block_bytes": 100, "shuffle_window": 60_000} if shuffle == "block" else {}
            seen = []
            with loader_on(device, fields, 64, shuffle=shuffle, io=way, **sizes) as loader:
                for batch in loader:
                    ids = batch["y"].tolist()
                    ragged.same_batch(batch["x"], ragged.joined([rows[i] for i in ids], rows[0]))
                    same(batch["padded"], ragged.padded([rows[i] for i in ids], rows[0], 16))
                    seen += ids
            tap.equal(sorted(seen), list(range(900)))
        in_memory = stloader.ragged(np.concatenate(rows), lengths=list(map(len, rows)))
        same(read(fields["x"].pack(64), device), read(in_memory.pack(64)))
        same(read(fields["x"].flatten(), device), np.concatenate(rows))


@tap.test("images in Parquet decode as their files do")
def _():
    image = tap.need("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (9, 6, 5, 3), np.uint8)
    files = [io.BytesIO() for _ in pixels]
    for file, picture in zip(files, pixels, strict=True):
        image.fromarray(picture).save(file, "PNG")
    for write in WRITERS:
        path = write({"image": [{"bytes": file.getvalue(), "path": None} for file in files]})
        images = stloader.open(path, key="image.bytes").decode_image().center_crop((6, 5))
        with loader_on("cpu", images, 4, shuffle="block", with_index=True) as loader:
            chunked.check_epoch(loader, pixels.transpose(0, 3, 1, 2))


@tap.test("a list of columns is stacked, in the order of the list")
def _():
    table = {
        "a": [1, 2, 3, 4],
        "f": [0.5] * 4,
        "b": [5, 6, 7, None],
        "c": [0, 9, 9, 0],
        "l": [[1]] * 4,
    }
    path = as_parquet(table)
    array = stloader.open([path, path], key=["c", "a", "b"], fill=-1)
    same(read(pickle.loads(pickle.dumps(array))), [[0, 1, 5], [9, 2, 6], [9, 3, 7], [0, 4, -1]] * 2)
    for keys, word in (
        (["a", "b"], "row 3"),
        (["a", "z"], '"z"'),
        (["a", "f"], "one dtype"),
        (["a", "l"], "single numbers"),
        (["a", "a"], "different"),
    ):
        with refused(ValueError, "table.parquet", word):
            stloader.open(path, key=keys)
    with refused(TypeError, "open_all"):
        stloader.open(as_lz4(table), key=["a", "c"])


@tap.test("a folder of Parquet files, without its by-products; pickles; explain()")
def _():
    tap.path("spark/day=2").mkdir(parents=True)
    as_parquet({"x": [2, 3]}, name="spark/day=2/part-10.parquet")
    as_parquet({"x": [0, 1]}, name="spark/day=2/part-9.snappy.parquet")
    for name in "_SUCCESS", ".part-9.snappy.parquet.crc", "._part-10.parquet", "README.md":
        tap.path(f"spark/day=2/{name}").write_text("no rows")
    array = stloader.open(tap.path("spark"))
    same(read(pickle.loads(pickle.dumps(array))), np.arange(4))
    assert "pyarrow decodes" in explained(array)
    same(read(stloader.open(as_parquet({"x": [5]}, name="no-extension"))), [5])
    same(read(stloader.open(as_parquet({"x": pa.array([], pa.int8())}))), np.int8([]))


@tap.test("damage names the file and the row group, or the chunk")
def _():
    columns = {"x": np.arange(3000) // 3}
    for options in {"compression": "gzip"}, {"compression": "none", "write_page_checksum": True}:
        path = as_parquet(columns, 1000, use_dictionary=False, **options)
        chunk = pq.read_metadata(path).row_group(1).column(0)
        flip_byte(path, chunk.data_page_offset + chunk.total_compressed_size // 2)
        array = stloader.open(path)
        same(read(array[:1000]), columns["x"][:1000])
        with refused(ValueError, "row group 1", '"x"', "table.parquet", "damaged"):
            read(array)
    os.replace(as_parquet({"x": -columns["x"]}, 1000, name="new.parquet"), path)
    with refused(OSError, "table.parquet", "replaced"):
        read(array)
    os.truncate(path, 1000)
    with refused(ValueError, "table.parquet", "damaged"):
        stloader.open(path)
    for write, magic in (as_lz4, b"\x04\x22\x4d\x18"), (as_zstd, b"\x28\xb5\x2f\xfd"):
        for offset in 0, -8:  # the frame, and the size before it
            path = write(columns, 1000)
            flip_byte(path, path.read_bytes().rindex(magic) + offset)
            with refused(ValueError, path.name, "damaged"):
                read(stloader.open(path))


@tap.test("open_all warns of a column that any file lacks, or has with no type")
def _():
    whole = {"a": [1, 2], "g": [3, 4]}
    lacking = {"a": [5]}, {"a": [5], "g": [None]}
    for write, part, at in itertools.product(WRITERS, lacking, range(3)):
        for number in range(3):
            write(part if number == at else whole).rename(tap.path(f"uneven-{number}"))
        with warned('"g"'):
            arrays = stloader.open_all(tap.path("uneven-*"))
        with warned(f"uneven-{at}"):
            stloader.open_all([tap.path(f"uneven-{number}") for number in range(3)])
        tap.equal(list(arrays), ["a"])


@tap.test("a folder of several splits is warned of, with a glob for the training files")
def _():
    layouts = (
        "{}-0000{}-of-00002.parquet",
        "data/{}-0000{}-of-00002-9f.parquet",
        "{}/000{}.parquet",
        "en/split={}/day={}/part.parquet",
        "imdb_{}{}.pq",
    )
    for number, layout in enumerate(layouts):
        folder = tap.path(f"hub[{number}]")
        for row, (split, part) in enumerate(itertools.product(["train", "test"], range(2))):
            path = folder / layout.format(split, part)
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"n": [row], "m": [row]}), path)
        with warned('the splits "test", "train"'):
            tap.equal(len(stloader.open_all(f"{folder}/")["n"]), 4)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            stloader.open(folder, key="n")
        with warned():
            advised = str(caught[0].message).split('"')[-2]
            same(read(stloader.open(advised, key="n")), [0, 1])
            stloader.open([folder], key="n")
            stloader.open(tap.path(f"hub?{number}?/*"), key="n")
    tap.path("test").mkdir()
    for name in "train-0", "train-1", "latest-0", "values":
        as_parquet({"n": [0]}, name=f"test/{name}.parquet")
    with warned():
        stloader.open(tap.path("test"))


tap.done()
