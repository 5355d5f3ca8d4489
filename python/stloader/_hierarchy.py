"""What HDF5 and Zarr share: groups of arrays with attributes, among them AnnData's sparse ones."""

from __future__ import annotations

import abc
import contextlib
import errno
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from stloader import _chunks, _core, _unpack
from stloader._chunks import Shape
from stloader._container import Container, Request, blamed_on
from stloader.errors import FileError, InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The library that reads a rare encoding is asked for about this much at once.
_CALL_BYTES = 1 << 20


class RareEncodingError(Exception):
    """The C library cannot decode an array. The argument says what it has."""


class Elements(NamedTuple):
    """How the elements of one array are to be read."""

    dtype: Any  # as they are stored
    options: dict[str, Any]  # for `_chunks.describe`: the names, the fill value and any unpacking


class Hierarchy(Container):
    """A node is a group or an array of the format's own library."""

    library: str

    @abc.abstractmethod
    def opened(self) -> contextlib.AbstractContextManager[Any]:
        """Gives the root for `find` and `walk`."""

    @abc.abstractmethod
    def find(self, root: Any, key: str) -> Any:
        """The node, or None."""

    @abc.abstractmethod
    def walk(self, root: Any) -> Iterator[tuple[str, Any]]:
        """Every node, each group before its members."""

    @abc.abstractmethod
    def describe(self, node: Any, key: str, request: Request, elements: Elements) -> _core.Array:
        """Says where an array's chunks lie, or raises RareEncodingError."""

    @abc.abstractmethod
    def make_reader(self, node: Any, key: str, request: Request) -> Callable[[Any], Any]:
        """A function from a tuple of slices to those elements, which any thread may call."""

    def packing_attributes(self, node: Any) -> dict[str, Any]:
        return {name: node.attrs[name] for name in _unpack.ATTRIBUTES if name in node.attrs}

    def fill_value(self, node: Any) -> Any:
        return node.fill_value

    def list_keys(self) -> dict[str, str | None]:
        with blamed_on(self.label(None), self.library), self.opened() as root:
            return self._list_keys(root)

    def _list_keys(self, root: Any) -> dict[str, str | None]:
        keys: dict[str, str | None] = {}
        for key, node in self.walk(root):
            if (_is_array(node) or _sparse_form(node)) and key.rpartition("/")[0] not in keys:
                keys[key] = self._refusal(key, node)
        return keys

    def _refusal(self, key: str, node: Any) -> str | None:
        if not _is_array(node):
            return (
                None
                if _sparse_form(node) == "csr"
                else f"{self.label(key)} is a sparse matrix in CSC form, whose rows are spread "
                "over the whole file: write it again after X = X.tocsr()"
            )
        if not node.shape:
            return f"{self.label(key)} is a 0-d scalar, which has no rows"
        if node.dtype.hasobject or node.dtype.kind not in "biufcV" or node.dtype.subdtype:
            return (
                f"{self.label(key)} holds text, dates or objects ({node.dtype}), which cannot be "
                f"loaded: convert it with {self.library}, or read it through stloader.from_chunks"
            )
        return None

    def open(self, key: str | None, request: Request) -> _core.Array:
        with blamed_on(self.label(key), self.library), self.opened() as root:
            key = self._only_key(root) if key is None else key
            node = self.find(root, key)
            if node is None or not (_is_array(node) or _sparse_form(node)):
                keys = list(self._list_keys(root))
                members = [name for name in keys if name.startswith(f"{key.strip('/')}/")]
                raise self.refuse_key(key, members or keys)
            if refusal := self._refusal(key, node):
                raise InvalidValueError(refusal)
            if _is_array(node):
                return self._open_array(node, key, request)
            return self._open_sparse(node, key, request)

    def _only_key(self, root: Any) -> str:
        top = self.find(root, "")
        if top is not None and (_is_array(top) or _sparse_form(top)):
            return ""
        if top is not None and _text(top.attrs.get("encoding-type")) == "anndata":
            return "X"
        keys = list(self._list_keys(root))
        if len(keys) != 1:
            raise self.refuse_key(None, keys)
        return keys[0]

    def _open_sparse(self, group: Any, key: str, request: Request) -> _core.Array:
        import numpy as np

        rows, width = map(int, group.attrs.get("shape", group.attrs.get("h5sparse_shape")))
        offsets = np.ascontiguousarray(group["indptr"][...], np.int64)
        if offsets.shape != (rows + 1,) or width < 0:
            raise InvalidValueError(
                f"{self.label(key)} is damaged: it has the shape {rows, width}, and "
                f"{offsets.size} entries in indptr"
            )
        as_stored = request._replace(unpack=False)
        values, columns = (
            self._open_array(group[name], f"{key}/{name}".lstrip("/"), as_stored)
            for name in ("data", "indices")
        )
        return _core.from_sparse(values, columns, offsets.ctypes.data, rows, width)

    def _open_array(self, node: Any, key: str, request: Request) -> _core.Array:
        elements = self._choose_elements(node, key, request)
        try:
            return self.describe(node, key, request, elements)
        except RareEncodingError as rare:
            reason = f"because it has {rare}"
        except FileError as error:
            if error.errno != errno.ENOSYS:
                raise
            reason = "because a library is missing"
            request.warnings.setdefault(
                "library",
                f"{error.strerror}. Until then {self.library} decodes it, which is slower",
            )
        return self._open_through_library(node, key, request, elements, reason)

    def _choose_elements(self, node: Any, key: str, request: Request) -> Elements:
        import numpy as np

        options = {"name": self.name, "key": key.encode(errors="surrogateescape") or None}
        if request.missing == "fill":
            fill = self.fill_value(node)
            options["fill"] = (
                np.zeros((), node.dtype) if fill is None else np.asarray(fill, node.dtype)
            ).tobytes()
        attributes = {} if request.unpack is False else self.packing_attributes(node)
        if request.unpack:
            unpacking = _unpack.find_unpacking(attributes, node.dtype, self.label(key))
            return Elements(unpacking.dtype, options | unpacking.options)
        try:
            used = _unpack.find_unpacking(attributes, node.dtype, "").attributes
        except InvalidValueError:
            used = list(attributes)
        if used:
            request.warnings.setdefault(
                "unpack",
                f"{self.label(key)} has {', '.join(used)}, so its stored numbers are not its "
                "values: give unpack=True for the values, or unpack=False for the stored numbers",
            )
        return Elements(node.dtype, options)

    def _open_through_library(
        self, node: Any, key: str, request: Request, elements: Elements, reason: str
    ) -> _core.Array:
        shape, dtype, label, library = node.shape, node.dtype, self.label(key), self.library
        first, *rest = node.chunks or (1, *(max(length, 1) for length in shape[1:]))
        together = _CALL_BYTES // (math.prod((first, *rest)) * dtype.itemsize)
        together = 1 if request.missing == "raise" and node.chunks else max(together, 1)
        chunk_shape = (first * min(together, max(-(-shape[0] // first), 1)), *rest)
        read_box = self.make_reader(node, key, request)

        def read(chunk: int) -> NDArray[Any]:
            import numpy as np

            with blamed_on(f"chunk {chunk} of {label}", library):
                box = np.asarray(read_box(_box_of(chunk, shape, chunk_shape)), dtype)
            return np.asarray(box.view(elements.dtype))

        note = (
            f"{library} decodes {label} through from_chunks, which is slower than the library's "
            f"own threads, {reason}."
        )
        return _chunks.describe(
            elements.dtype, shape, chunk_shape=chunk_shape, read=read, note=note, **elements.options
        )


def count_chunks(shape: Shape, chunk_shape: Shape) -> Shape:
    """Along each axis."""
    return tuple(-(-length // step) for length, step in zip(shape, chunk_shape, strict=True))


def refuse_absent(label: str, box: Any) -> InvalidValueError:
    corner = tuple(part.start for part in box)
    return InvalidValueError(
        f"the chunk at {corner} of {label} is absent: it was never written, or has been lost"
    )


def _box_of(chunk: int, shape: Shape, chunk_shape: Shape) -> tuple[slice, ...]:
    import numpy as np

    indices = map(int, np.unravel_index(chunk, count_chunks(shape, chunk_shape)))
    return tuple(
        slice(index * step, min((index + 1) * step, length))
        for index, step, length in zip(indices, chunk_shape, shape, strict=True)
    )


def _is_array(node: Any) -> bool:
    return hasattr(node, "dtype")


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _sparse_form(group: Any) -> str | None:
    """Gives "csr" or "csc" for one of AnnData's matrices, also from its early versions."""
    form = _text(group.attrs.get("encoding-type", group.attrs.get("h5sparse_format")))
    return form[:3] if form.removesuffix("_matrix") in ("csr", "csc") else None
