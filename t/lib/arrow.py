"""Writes Arrow files with pyarrow, and compares stloader's rows with pyarrow's."""

from lib import tap
from lib.support import np, same

pa = tap.need_for_all(lambda: tap.need("pyarrow"))


def written(name, columns, batch_rows=3, stream=False, **options):
    """Writes a dict of columns, a table, or a list of record batches. Returns the path."""
    table = pa.table(columns) if isinstance(columns, dict) else columns
    batches = table if isinstance(table, list) else table.to_batches(batch_rows)
    schema = batches[0].schema if batches else table.schema
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(str(tap.path(name)), schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return tap.path(name)


def as_array(value, dtype):
    """One of the values that pyarrow's `to_pylist` gives."""
    value = value.encode() if isinstance(value, str) else value
    return np.frombuffer(value, "u1") if isinstance(value, bytes) else np.array(value, dtype)


def same_values(array, values, dtype, row_shape):
    """Compares an Array with a Python list. `row_shape` begins with None for ragged rows."""
    tap.equal((array.shape, array.dtype), ((len(values), *row_shape), np.dtype(dtype).name))
    rows = array.read()
    tap.equal(len(rows), len(values))
    for row, value in zip(rows, values, strict=True):
        expected = as_array(value, dtype)
        same(row, expected if expected.size else expected.reshape(0, *row_shape[1:]))


def token_lists(count, longest=9, seed=0):
    """Lists of numbers that all differ. Some lists are empty."""
    ends = np.cumsum(np.random.default_rng(seed).integers(0, longest + 1, count))
    return [part.tolist() for part in np.split(np.arange(1, ends[-1] + 1), ends[:-1])]


ROWS = 11
TOKENS = token_lists(ROWS)
TEXTS = ["", "a", "é數", "twelve bytes", "more than twelve bytes", *"bcdefg"]
NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS += ["float16", "float32", "float64"]
GRID = np.arange(ROWS * 6).reshape(ROWS, 2, 3)
FLAGS = [[token % 3 == 0 for token in row] for row in TOKENS]
PAIRS = [[[token, -token] for token in row] for row in TOKENS]
LABELS = [7, 9, 7, 7, 8, 9, 8, 7, 7, 9, 8]

# Each key's type, values, dtype and row shape.
COLUMNS = {
    **{name: (name, list(np.arange(ROWS).astype(name)), name, ()) for name in NUMBERS},
    "bool": (pa.bool_(), [n % 3 == 1 for n in range(ROWS)], "bool", ()),
    "list": (pa.list_(pa.int32()), TOKENS, "int32", (None,)),
    "large list": (pa.large_list(pa.int64()), TOKENS, "int64", (None,)),
    "bools": (pa.list_(pa.bool_()), FLAGS, "bool", (None,)),
    "fixed": (pa.list_(pa.list_(pa.int16(), 3), 2), GRID.tolist(), "int16", (2, 3)),
    "fixed in list": (pa.list_(pa.list_(pa.float32(), 2)), PAIRS, "float32", (None, 2)),
    "list in list": (pa.list_(pa.list_(pa.int32())), PAIRS, "int32", (None, 2)),
    "text view": (pa.string_view(), TEXTS, "uint8", (None,)),
    "text": (pa.string(), TEXTS, "uint8", (None,)),
    "large bytes": (pa.large_binary(), [text.encode() for text in TEXTS], "uint8", (None,)),
    "fixed bytes": (pa.binary(2), [bytes([n, 255]) for n in range(ROWS)], "uint8", (2,)),
    "categories": (pa.dictionary(pa.int8(), pa.int64()), LABELS, "int64", ()),
    "words": (pa.dictionary(pa.int32(), pa.string()), [f"w{n}" for n in LABELS], "uint8", (None,)),
    "next.done": (pa.uint8(), LABELS, "uint8", ()),
}
