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
