"""Notices a folder whose files belong to several splits, such as train and test."""

from __future__ import annotations

import glob
import os
import re

from stloader._raw_file import quote
from stloader._sources import Paths

# The names by which Hugging Face's Hub knows a split.
_WORD = rb"(train|training|validation|valid|val|dev|test|testing|eval|evaluation)"
_FOLDER = re.compile(rb"(?:split=)?" + _WORD)
_NUMBERED_FILE = re.compile(rb"([\w.]+)-(?=\d{5}-of-\d{5})")
_FILE = re.compile(rb"(?:.*?[-._ \d])??" + _WORD + rb"(?=[-._ \d])")


def warnings_for(source: Paths, files: list[bytes]) -> list[str]:
    """`files` are those that `source` stands for. A glob or a list is taken as meant."""
    if not isinstance(source, bytes):
        return []
    folder = os.path.expanduser(source).rstrip(b"/") + b"/"
    globs: dict[bytes, bytes] = {}
    for path in map(os.path.expanduser, files):
        if path.startswith(folder) and (found := _find_split(path[len(folder) :])):
            globs.setdefault(*found)
    if len(globs) < 2:
        return []
    example = glob.escape(folder) + globs.get(b"train", min(globs.values()))
    return [
        f"the folder {quote(source)} holds the splits {', '.join(map(quote, globs))}, and their "
        f"rows are joined: open one with a glob, such as {quote(example)}"
    ]


def _find_split(path: bytes) -> tuple[bytes, bytes] | None:
    """The split of a path within the folder, and a glob for that split's files."""
    *folders, name = path.split(b"/")
    ending = b"*" + glob.escape(os.path.splitext(name)[1])
    for depth, folder in enumerate(folders, 1):
        if found := _FOLDER.fullmatch(folder):
            below = [b"*"] * (len(folders) - depth)
            return found[1], b"/".join([*map(glob.escape, folders[:depth]), *below, ending])
    if found := _NUMBERED_FILE.match(name) or _FILE.match(name):
        return found[1], glob.escape(b"/".join([*folders, found[0]])) + ending
    return None
