#!/usr/bin/env python3
"""An Array has no values until it is read, and says so instead of giving a wrong answer."""

import io
import json
import operator
import pickle

from lib import support, tap
from lib.support import np, refused, same, stloader

LABELS = np.arange(12) % 4
labels = stloader.open(support.saved("labels.npy", LABELS))


@tap.test("read gives the rows of any view as a NumPy array of its own")
def _():
    values = support.numbered(70_000, 64)  # more than two of the batches that read uses
    array = stloader.open(support.saved("values.npy", values))
    same(array.read(), values)
    same(array[5:9, ::-3].astype("float32").read(), values[5:9, ::-3].astype("float32"))
    same(array[:0].read(), values[:0])
    same(array[:, :0].read(), values[:, :0])
    copy = stloader.open(values).read()
    assert copy.flags.writeable and copy.flags.owndata
    with refused(ValueError, "pick a field"):
        stloader.open(np.zeros(3, [("x", "i4")])).read()


@tap.test("read gives every row on every rank")
def _():
    source = "import numpy, stloader; print(stloader.open(numpy.arange(5)).read())"
    result = support.run_python(source, RANK="1", WORLD_SIZE="2", PYTHONWARNINGS="error")
    tap.equal(result.stdout.strip(), "[0 1 2 3 4]")


@tap.test("comparing or computing with an Array is refused, and the error names read()")
def _():
    names = "eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv"
    for function in (getattr(operator, name) for name in names):
        for value in 3, 2.5, True, np.int64(3), LABELS:
            with refused(TypeError, "read()"):
                function(labels, value)
        with refused(TypeError, "read()"):
            function(3, labels)
    for call in lambda: labels == [0, 1], lambda: 3 in labels, lambda: np.isin(labels, [1]):
        with refused(TypeError, "read()"):
            call()
    same(labels.read() == 3, LABELS == 3)


@tap.test("an Array can still be a key, and be looked for in a list")
def _():
    other = labels[1:]
    tap.equal({labels: 1, other: 2}[other], 2)
    tap.equal([None, "auto", (), other, labels].index(labels), 4)
    assert labels != other


@tap.test("a dtype equals the same dtype of NumPy, and no other")
def _():
    for dtype in np.int64, np.dtype("int64"), int, "int64":
        answers = labels.dtype == dtype, dtype == labels.dtype, labels.dtype != dtype
        tap.equal(answers, (True, True, False))
    for other in np.int32, np.dtype(">i8"), np.integer, float, dict, "i8", None, 8:
        tap.equal((labels.dtype == other, labels.dtype != other), (False, True))
    assert labels.dtype in (np.int32, np.int64)
    assert labels.astype("bfloat16").dtype == support.numpy_dtype("bfloat16")


@tap.test("a dtype equals the same dtype of PyTorch, and may be kept in a checkpoint")
def _():
    torch = tap.need("torch")
    assert labels.dtype == torch.int64 and torch.long == labels.dtype
    assert labels.dtype != torch.int32 and labels.dtype != torch.qint8
    with refused(TypeError, "read()"):
        labels == torch.tensor(3)  # noqa: B015
    file = io.BytesIO()
    torch.save({"dtype": labels.dtype}, file)
    tap.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=True), {"dtype": "int64"})


@tap.test("a dtype is still a str: it hashes, prints and unpickles as its name")
def _():
    dtype = labels.dtype
    tap.equal(({"int64": 1}[dtype], repr(dtype), json.dumps(dtype)), (1, "'int64'", '"int64"'))
    pickled = pickle.dumps(dtype)
    assert b"stloader" not in pickled
    tap.equal((type(pickle.loads(pickled)), pickle.loads(pickled)), (str, "int64"))


tap.done()
