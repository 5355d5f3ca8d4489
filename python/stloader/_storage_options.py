"""Turns `storage_options`, which has the keys of fsspec's S3 file system, into checked settings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stloader import _arguments
from stloader.errors import InvalidTypeError, InvalidValueError

# Each setting, and the places in storage_options that may give it. The first one present counts.
_PLACES = {
    "anonymous": ["anon"],
    "key": ["key", "username", "client_kwargs.aws_access_key_id"],
    "secret": ["secret", "password", "client_kwargs.aws_secret_access_key"],
    "token": ["token", "client_kwargs.aws_session_token"],
    "profile": ["profile"],
    "endpoint_url": ["endpoint_url", "client_kwargs.endpoint_url"],
    "region": ["client_kwargs.region_name", "config_kwargs.region_name"],
    "verify": ["client_kwargs.verify"],
    "requester_pays": ["requester_pays"],
    "addressing_style": ["config_kwargs.s3.addressing_style"],
    "connections": ["config_kwargs.max_pool_connections"],
    "attempts": ["config_kwargs.retries.total_max_attempts"],
    "retries": ["config_kwargs.retries.max_attempts"],
    "timeout": ["config_kwargs.read_timeout", "config_kwargs.connect_timeout"],
}
# These tune fsspec's own buffers and caches, or ask for what is always done here.
_IGNORED = {
    "default_block_size",
    "default_cache_type",
    "default_fill_cache",
    "listings_expiry_time",
    "max_concurrency",
    "skip_instance_cache",
    "use_listings_cache",
    "use_ssl",
    "config_kwargs.retries.mode",
    "config_kwargs.signature_version",
}


@dataclass(frozen=True)
class Keys:
    """What signs requests to S3."""

    key: str = field(repr=False)
    secret: str = field(repr=False)
    token: str | None = field(repr=False)


@dataclass(frozen=True)
class Settings:
    """The part of storage_options that is no secret."""

    profile: str | None
    library: dict[str, Any]  # the arguments of _core.create_remote


def parse(options: object) -> tuple[Settings, Keys | None]:
    if not isinstance(options, Mapping):
        raise InvalidTypeError(f"storage_options must be a dict, not a {type(options).__name__}")
    flat = _flatten(options)
    known = {place for places in _PLACES.values() for place in places}
    if unknown := sorted(flat.keys() - known - _IGNORED):
        raise InvalidValueError(
            f"storage_options has {unknown[0]!r}, which stloader does not support; it supports "
            + ", ".join(sorted(known))
        )
    given = {
        name: flat[place]
        for name, places in _PLACES.items()
        for place in reversed(places)
        if place in flat
    }
    profile = _string("profile", given["profile"]) if "profile" in given else None
    return Settings(profile, _server_options(given) | _request_options(given)), _keys(given)


def _flatten(options: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}. Entries that are None are dropped."""
    flat = {}
    for key, value in options.items():
        if isinstance(value, Mapping):
            flat.update(_flatten(value, f"{prefix}{key}."))
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat


def _string(name: str, value: object) -> str:
    """Unlike the checks in _arguments, this never shows the value, which may be a secret."""
    if not isinstance(value, str) or not value.isprintable():
        raise InvalidTypeError(
            f"{name} in storage_options must be a string of printable characters"
        )
    return value


def _keys(given: dict[str, Any]) -> Keys | None:
    parts = {
        name: _string(name, given[name]) for name in ("key", "secret", "token") if name in given
    }
    if not parts:
        return None
    if "key" not in parts or "secret" not in parts:
        raise InvalidValueError("credentials in storage_options need both key and secret")
    return Keys(parts["key"], parts["secret"], parts.get("token"))


def _server_options(given: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name in "endpoint_url", "region":
        if name in given:
            options[name] = _string(name, given[name]).encode()
    style = given.get("addressing_style", "auto")
    styles = "auto", "path", "virtual"
    options["bucket_in_host"] = _arguments.choice("addressing_style", style, styles) == "virtual"
    verify = given.get("verify", True)
    if verify is False:
        raise InvalidValueError(
            "certificates are always verified: in place of verify=False, give the path of the "
            "certificate that signed the server's"
        )
    if verify is not True:
        options["ca_bundle"] = _arguments.path("verify", verify)
    return options


def _request_options(given: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {
        "anonymous": _arguments.flag("anon", given.get("anonymous", False)),
        "requester_pays": _arguments.flag("requester_pays", given.get("requester_pays", False)),
    }
    most = _arguments.INT32_MAX
    if "connections" in given:
        count = given["connections"]
        options["connections"] = _arguments.integer("max_pool_connections", count, 1, most)
    if "retries" in given:  # botocore's max_attempts leaves the first attempt out
        options["max_attempts"] = 1 + _arguments.integer("max_attempts", given["retries"], 0, most)
    if "attempts" in given:
        count = given["attempts"]
        options["max_attempts"] = _arguments.integer("total_max_attempts", count, 1, most)
    if "timeout" in given:
        seconds = given["timeout"]
        if not isinstance(seconds, (int, float)) or not 0 < seconds < most:
            raise _arguments.wrong_type("a timeout", "a number of seconds above 0", seconds)
        options["timeout_ms"] = math.ceil(seconds * 1000)
    return options
