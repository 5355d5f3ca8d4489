#!/usr/bin/env python3
"""Arrow files and streams that pyarrow writes must read as pyarrow reads them."""

import datetime
import itertools
import json
import pickle

from lib import servers, support, tap
from lib.arrow import COLUMNS, GRID, ROWS, TOKENS, pa, same_values, token_lists, written
from lib.support import loader_on, np, read, refused, same, stloader, test_on_devices, warned

TABLE = pa.table({key: pa.array(values, kind) for key, (kind, values, *_) in COLUMNS.items()})


def check_columns(source):
    arrays = stloader.open_all(source)
    tap.equal(list(arrays), list(COLUMNS))
    for key, (_, *expected) in COLUMNS.items():
        same_values(arrays[key], *expected)


@tap.test("every type, in files and streams of any version and batch size")
def _():
    for stream, batch_rows in itertools.product((False, True), (1, 4, ROWS)):
        check_columns(written("all", TABLE, batch_rows, stream))
    old = {"use_legacy_format": True, "metadata_version": pa.ipc.MetadataVersion.V4}
    check_columns(written("old", TABLE, stream=True, **old))


@tap.test("shards join, with empty batches and empty files among them")
def _():
    batches = TABLE.to_batches(4)
    written("part-1.arrow", [batches[0][:0], batches[0], batches[0][:0]])
    written("part-2.arrow", TABLE[4:], stream=True)
    check_columns(tap.path("part-*.arrow"))
    empty = written("empty.arrow", TABLE[:0])
    same_values(stloader.open(empty, key="list"), [], "int32", (None,))
    paths = [empty, tap.path("part-2.arrow"), empty, tap.path("part-1.arrow")]
    same_values(stloader.open(paths, key="list"), TOKENS[4:] + TOKENS[:4], "int32", (None,))
    dense = written("dense.arrow", {"list": pa.array([1], pa.int32())})
    with refused(ValueError, "row shape", "dense.arrow", "empty.arrow"):
        stloader.open([dense, empty], key="list")


@tap.test("members of structs, and columns after those that cannot be loaded")
def _():
    day = datetime.date(2020, 1, 1)
    columns = {
        "day": [day, day],
        "nothing": [None, None],
        "union": pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array([1, 2])]),
        "a": [{"b": 1, "c": {"d": [2, 3]}}, {"b": 4, "c": {"d": []}}],
        "boxes": [[{"x": 0.5}, {"x": 1.5}], [{"x": 2.5}]],
        "a.b": [8, 9],
    }
    path = written("structs", columns)
    with warned():
        arrays = stloader.open_all(path)
    tap.equal(list(arrays), ["a.c.d", "boxes.x", "a.b"])
    same_values(arrays["a.c.d"], [[2, 3], []], "int64", (None,))
    same_values(arrays["boxes.x"], [[0.5, 1.5], [2.5]], "float64", (None,))
    same_values(arrays["a.b"], [8, 9], "int64", ())
    with refused(ValueError, '"day"', "dates"):
        stloader.open(path, key="day")
    with refused(ValueError, '"a.c.d"', '"boxes.x"'):
        stloader.open(path, key="a")


@tap.test("a tensor of a fixed shape has that shape")
def _():
    path = written("tensors", {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(GRID)})
    same(stloader.open(path).read(), GRID)


@tap.test("a null is an error that names its row, unless there is a fill")
def _():
    big = 2**53 + 1
    for kind, values, filled, dtype, row_shape in [
        (pa.int64(), [big, None], [big, 5], "int64", ()),
        (pa.float32(), [0.5, None], [0.5, 5], "float32", ()),
        (pa.list_(pa.int8()), [[1], None], [[1], []], "int8", (None,)),
        (pa.list_(pa.int8()), [[1], [2, None]], [[1], [2, 5]], "int8", (None,)),
        (pa.list_(pa.int8(), 2), [[1, 2], None], [[1, 2], [5, 5]], "int8", (2,)),
        (pa.string(), ["ab", None], ["ab", ""], "uint8", (None,)),
        (pa.struct({"m": pa.int8()}), [{"m": 1}, None], [1, 5], "int8", ()),
    ]:
        path = written("nulls", {"x": pa.array(values[:1] * 4 + values + values[:1], kind)})
        with refused(ValueError, "row 5", "nulls", "`fill`"):
            stloader.open(path)
        array = pickle.loads(pickle.dumps(stloader.open(path, fill=5)))
        same_values(array, filled[:1] * 4 + filled + filled[:1], dtype, row_shape)
        same_values(stloader.open(path, rows=5), filled[:1] * 5, dtype, row_shape)


@tap.test("a null comes before the first inner list, or hides elements")
def _():
    path = written("inner", {"x": [[None], [[1, 2], None]]}, 1)
    same_values(stloader.open(path, fill=0), [[[0, 0]], [[1, 2], [0, 0]]], "int64", (None, 2))
    mask = pa.array([False, True, False])
    hiding = pa.ListArray.from_arrays([0, 1, 3, 4], [1, 2, 3, 4], mask=mask)
    path = written("hiding", {"x": hiding})
    same_values(stloader.open(path, fill=0), [[1], [], [4]], "int64", (None,))


@tap.test("a fill must fit the column")
def _():
    path = written("fill", {"u": pa.array([None, 1], pa.uint8()), "f": [None, 1.0], "n": [1, 2]})
    for fill in -1, 256, 0.5, float("nan"):
        with refused(ValueError, "uint8", "`fill`"):
            stloader.open(path, key="u", fill=fill)
    same(stloader.open(path, key="f", fill=np.nan).read(), np.array([np.nan, 1]), any_nan=True)
    with refused(TypeError, "fill"):
        stloader.open(path, key="u", fill="0")
    with warned('"u" in'):
        tap.equal(list(stloader.open_all(path)), ["n"])
    tap.equal(list(stloader.open_all(path, fill=0)), ["u", "f", "n"])
    with refused(ValueError, "null"):
        stloader.open_all(path, ["n", "u"])
    path = written("fill-float", {"f": pa.array([None, 1], pa.float32())})
    with refused(ValueError, "float32", "`fill`"):
        stloader.open(path, fill=1e39)
    for fill in 0.1, -np.inf:
        same(stloader.open(path, fill=fill).read(), np.array([fill, 1], np.float32))


@tap.test("what cannot be read is refused by name")
def _():
    with refused(ValueError, "row 1", "inner list"):
        stloader.open(written("uneven", {"x": [[[1]], [[2, 3]]]}))
    with refused(ValueError, "int8", "int16"):
        stloader.open(written("all", TABLE), key="int8", dtype="int16")
    with refused(ValueError, "`rows` is 12", "11"):
        stloader.open(tap.path("all"), key="list", rows=12)


@tap.test("offsets that run backwards or past the data are refused, with the file and the row")
def _():
    content = written("good", {"x": [[1]] * 3 + [[1] * 37, [2] * 41, [3] * 43]}).read_bytes()
    offsets = np.array([0, 37, 78, 121], "<i4").tobytes()
    for wrong, words in [
        ([0, 37, 36, 121], ("row 4", "backwards")),
        ([-1, 37, 78, 121], ("row 3", "backwards")),
        ([0, 37, 78, 122], ("row 5", "past the data")),
        ([0, 2**31 - 1, 78, 121], ("row 3", "past the data")),
    ]:
        tap.path("bad").write_bytes(content.replace(offsets, np.array(wrong, "<i4").tobytes()))
        with refused(ValueError, 'bad"', *words):
            stloader.open(tap.path("bad"))


@tap.test("a column that must be decoded counts against the budget")
def _():
    path = written("bits", {"x": np.ones(8 << 20, bool)}, 1 << 20)
    with refused(ValueError, "bits", "decoding", "bools"):
        loader_on("cpu", stloader.open(path), 8, memory="4MiB")


def windows_of(values, length, stride, ends):
    starts = [range(a, b - length + 1, stride) for a, b in itertools.pairwise([0, *ends])]
    return np.array([values[at : at + length] for at in itertools.chain(*starts)])


@test_on_devices("windows and documents cross record batches, but no file")
def _(device):
    rows = token_lists(60)
    values, first = np.concatenate(rows).astype("int64"), sum(map(len, rows[:25]))
    for name, part in ("w-0", rows[:25]), ("w-1", rows[25:]):
        written(f"{name}.lists", {"x": part})
        written(f"{name}.numbers", {"x": list(itertools.chain(*part))}, 7)
    ends = [first, len(values)]
    lists, numbers = (stloader.open(tap.path(f"w-*.{kind}")) for kind in ("lists", "numbers"))
    for flat in lists.flatten(), numbers:
        same(read(flat.windows(16, 5), device), windows_of(values, 16, 5, ends))
        same(read(flat.windows(16)[:, 1:], device), windows_of(values, 16, 16, ends)[:, 1:])
        same(read(flat[9:first].windows(16), device), windows_of(values[9:], 16, 16, [first - 9]))
        episodes = flat.windows(8, 3, boundaries=[20, first + 30])
        same(read(episodes, device), windows_of(values, 8, 3, sorted([20, first + 30, *ends])))
        joined = stloader.concatenate([flat[:20], flat[40:first]])
        kept = np.concatenate([values[:20], values[40:first]])
        same(read(joined.windows(8), device), windows_of(kept, 8, 8, [20, len(kept)]))
        same(flat.split(after=30).lengths, np.diff([0, 30, *ends]))
        tap.equal(len(flat.windows(len(values) + 1)), 0)


@tap.test("a file's end stays one after steps, cuts and concatenations")
def _():
    for first in 0, 12:
        numbers = np.arange(first, first + 12)
        written(f"ends-{first}.numbers", {"x": numbers}, 2)
        written(f"ends-{first}.lists", {"x": numbers.reshape(4, 3).tolist()})
    lists, numbers = (stloader.open(tap.path(f"ends-*.{kind}")) for kind in ("lists", "numbers"))
    # The step skips the second file's first record batch.
    same(numbers[::5].windows(2, 1).read(), np.array([[0, 5], [5, 10], [15, 20]]))
    same(lists[:, 1:].flatten().split(after=99).lengths, np.array([8, 8]))

    plain, plain_windows = lists.flatten(), windows_of(np.arange(24), 4, 1, [12, 24])
    ids = [0, 2, 7]
    kept = np.arange(24).reshape(8, 3)[ids].ravel()
    chosen, chosen_windows = lists[ids].flatten(), windows_of(kept, 4, 1, [9])
    joined = stloader.concatenate([plain, chosen, plain]).windows(4, 1)
    same(joined.read(), np.concatenate([plain_windows, chosen_windows, plain_windows]))


@test_on_devices("thousands of record batches, in every order and budget")
def _(device):
    rows = token_lists(6000, 200)
    fields = stloader.open_all(written("many", {"x": rows, "id": np.arange(6000)}, 2, True))
    fields["x"] = fields["x"].pad(200)
    expected = np.array([row + [0] * (200 - len(row)) for row in rows])
    for options in [
        {"shuffle": True},
        {"shuffle": True, "memory": "3MiB"},
        {"shuffle": "block", "shuffle_window": "512KiB", "block_bytes": "64KiB", "memory": "4MiB"},
    ]:
        with loader_on(device, fields, 50, **options) as loader:
            batches = [{key: support.to_host(x) for key, x in batch.items()} for batch in loader]
        ids = np.concatenate([batch["id"] for batch in batches])
        same(np.sort(ids), np.arange(6000))
        same(np.concatenate([batch["x"] for batch in batches]), expected[ids])
    with warned():
        same(read(fields["x"], device, share=True), expected)


@tap.test("files and streams on a server")
def _():
    servers.need_curl()
    server = servers.Server()
    for stream in False, True:
        written(f"served-{stream}", TABLE, stream=stream)
        check_columns(f"{server.url}/served-{stream}")
    written("long", {"x": token_lists(300, 2000)}, 10, stream=True)
    for _ in range(2):
        server.forget()
        stloader.open(f"{server.url}/long", cache_dir=tap.path("cache"))
    tap.equal(len(server.requests), 1)  # the second time, only to see that the file is the same


@tap.test("stloader-info describes the columns")
def _():
    path = written("info", {"ids": [[1], []], "flag": [True, False], "holes": [1, None]})
    text = support.run([tap.BUILD / "stloader-info", path]).stdout
    for words in ": arrow", '"ids": int64, shape (2, None)', "decoded into memory", "row 1":
        assert words in text, text
    (file,) = json.loads(support.run([tap.BUILD / "stloader-info", "--json", path]).stdout)
    found = [(x["shape"], x["decoded"], bool(x["refusal"])) for x in file["tensors"]]
    tap.equal(found, [([2, None], False, False), ([2], True, False), ([], False, True)])
    same_values(eval(file["tensors"][0]["open"]), [[1], []], "int64", (None,))


@tap.test("open_all looks for further keys in a few of many remote files, with the last")
def _():
    servers.need_curl()
    server = servers.Server()
    for number in range(20):
        written(f"part-{number}", {"a": [number]} | ({"g": [0]} if number == 19 else {}))
    with warned('"g"'):
        arrays = stloader.open_all([f"{server.url}/part-{number}" for number in range(20)])
    same(arrays["a"].read(), np.arange(20))
    same(stloader.open(server.url + "/part-{8..11}", key="a").read(), np.arange(8, 12))


tap.done()
