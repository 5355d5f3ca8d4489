#!/usr/bin/env python3
"""Every Python call and every flag of the first release is still accepted. More may be added."""

import importlib
import json

from lib import support, tap
from lib.support import stloader
from released import common

RELEASED = json.loads((common.FOLDER / "interface.json").read_text())
POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"
VARIADIC = "VAR_POSITIONAL", "VAR_KEYWORD"


def check_parameters(function, released):
    """A parameter may gain a default or become positional. A new one needs a default."""
    current = common.parameters_of(function)
    by_name = {name: (at, kind, default) for at, (name, kind, default) in enumerate(current)}
    for old_at, (name, old_kind, old_default) in enumerate(released):
        assert name in by_name, f"{name} is gone"
        at, kind, default = by_name.pop(name)
        if old_kind in VARIADIC:
            assert kind == old_kind, f"{name} was {old_kind}, and is {kind}"
        else:
            assert kind in (old_kind, "POSITIONAL_OR_KEYWORD"), f"{name} has become {kind}"
        if old_kind in (*POSITIONAL, "VAR_POSITIONAL"):
            assert at == old_at, f"{name} has moved from place {old_at} to {at}"
        assert old_default in (None, default), f"{name} was {old_default}, and is {default}"
    for name, (_, kind, default) in by_name.items():
        assert default is not None or kind in VARIADIC, f"{name} is new and has no default"


def check_name(path, released):
    module_name, _, name = path.rpartition(".")
    if module_name == "stloader.torch":
        tap.need("torch")
    module = importlib.import_module(module_name)
    assert name in module.__all__
    value = getattr(module, name)
    if "parameters" in released:
        check_parameters(value, released["parameters"])
    for base in released.get("bases", ()):
        assert base in [kind.__name__ for kind in value.__mro__], f"it is no {base}"
    if "Exception" in released.get("bases", ()):
        assert getattr(stloader.errors, name) is value
    if "members" in released:
        check_members(value, common.example_of(name), released["members"])


def check_members(kind, example, members):
    assert isinstance(example, kind)
    for name, released in members.items():
        value = getattr(example, name)
        if "parameters" in released:
            check_parameters(value, released["parameters"])
        else:
            assert type(value).__name__ != "method", f"{name} has become a method"
        if released.get("on_class"):
            check_parameters(getattr(kind, name), released["parameters"])


for path, released in RELEASED["python"].items():
    tap.run(path, check_name, path, released)


@tap.test("stloader.__version__, and stloader.torch with no import of its own")
def _():
    assert isinstance(stloader.__version__, str)
    tap.need("torch")
    del stloader.torch
    assert stloader.torch.HostEmbedding


@tap.test("the keys of stats() and state_dict(), and the types of their values")
def _():
    current = common.dictionary_types()
    for method, types in RELEASED["dictionaries"].items():
        tap.equal({key: current[method].get(key) for key in types}, types)


def check_flags(tool, flags):
    """The tools read flags in order, so --version is reached only if all before it are valid."""

    def output(*words):
        return support.run([tap.BUILD / tool, *words]).stdout

    version = f"{tool} {stloader.__version__}\n"
    for flag, values in flags.items():
        spellings = [[flag, value] for value in values] + [[f"{flag}={v}"] for v in values]
        for words in spellings or [[flag]]:
            tap.equal((words, output(*words, "--version")), (words, version))
    for flag in "-h", "--help":
        assert output(flag).startswith(f"Usage: {tool} ")


for tool, flags in RELEASED["flags"].items():
    tap.run(f"the flags of {tool}", check_flags, tool, flags)

tap.done()
