"""`stloader.files` and `stloader.image_folder`."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stloader import _arguments, _core, _remote, _sources
from stloader._array import Array
from stloader._interruptible import call_interruptibly
from stloader._sources import Path
from stloader._warn import library_warnings, warn


def files(
    paths: Path | Sequence[Path],
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: Path | None = None,
    cache_bytes: int | str | None = None,
) -> Array:
    """The ragged uint8 array with a row for each file. It asks for their sizes, and reads none.

    `paths` is a list, in its own order, or a glob, in natural order. The other arguments are those
    of `open`.
    """
    given = _sources.paths_of(paths, "paths")
    listed = given if isinstance(given, tuple) else (given,)
    remote = None
    if any(map(_remote.is_address, listed)):
        remote = _remote.configure(listed, storage_options, cache_dir, cache_bytes)
    kept = _sources.hide_secrets(given) if remote else given
    array = Array._make(_open_each, _sources.current_folder(), kept, remote)
    for text in library_warnings(array._handle.warning):
        warn(text)
    return array


def _open_each(folder: bytes, paths: Any, remote: _remote.Remote | None) -> _core.Array:
    """Pickles name this function."""
    paths = _sources.paths_from(folder, _sources.reveal_secrets(paths))
    return call_interruptibly(_core.open_each_file, paths, remote and remote.handle)


class _Listing:
    """The C library's listing of an image folder. A copy lists the folder again."""

    def __init__(self, folder: bytes, root: bytes, classes: tuple[bytes, ...] | None) -> None:
        self._arguments = folder, root, classes
        (path,) = _sources.paths_from(folder, (root,))
        self.handle = call_interruptibly(_core.open_image_folder, path, classes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Listing, self._arguments


def _array_of(listing: _Listing, name: str) -> _core.Array:
    """Pickles name this function."""
    return _core.image_folder_array(listing.handle, name)


class ImageFolder:
    """What `stloader.image_folder` returns. `len()` is the number of images."""

    def __init__(self, listing: _Listing) -> None:
        self._listing = listing
        self.data = Array._make(_array_of, listing, "data")  # each file's bytes
        self.labels = Array._make(_array_of, listing, "labels")  # int64, counting `classes`
        self.classes = _core.image_folder_texts(listing.handle, "classes")

    @functools.cached_property
    def paths(self) -> list[str]:
        """The file of each row."""
        return _core.image_folder_texts(self._listing.handle, "paths")

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"stloader.ImageFolder({len(self)} images in {len(self.classes)} classes)"


def image_folder(root: Path, classes: Iterable[str] | None = None) -> ImageFolder:
    """Lists the images in a folder that has a folder for each class, in torchvision's order.

    The classes are the sorted names of those folders. For a validation set that may lack some, pass
    the training set's `classes`. Hidden files and folders are left out.
    """
    if isinstance(classes, (str, bytes, set, frozenset, Mapping)) or not (
        classes is None or isinstance(classes, Iterable)
    ):
        raise _arguments.wrong_type("classes", "a list of names, in the labels' order", classes)
    names = None if classes is None else tuple(map(_class_name, classes))
    listing = _Listing(_sources.current_folder(), _arguments.path("root", root), names)
    for text in _core.image_folder_texts(listing.handle, "warnings"):
        warn(text)
    return ImageFolder(listing)


def _class_name(name: object) -> bytes:
    if not isinstance(name, (str, bytes, os.PathLike)):
        raise _arguments.wrong_type("each entry of classes", "a folder's name", name)
    return _arguments.path("a class", name)
