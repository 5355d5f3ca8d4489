"""What Python adds for remote files: botocore's credentials, and pickles that hold no secret."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import threading
import time
import weakref
from typing import Any, Generic, TypeVar

from stloader import _arguments, _core, _storage_options
from stloader._interruptible import call_interruptibly
from stloader._storage_options import Keys, Settings
from stloader.errors import InvalidValueError

Value = TypeVar("Value")

_ADDRESS = re.compile(rb"(s3|https?)://", re.IGNORECASE)
_URL_WITH_SECRET = re.compile(rb"https?://([^/]*@|.*\?)", re.IGNORECASE | re.DOTALL)
_AMAZON_ENDPOINT = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com(\.cn)?")
_REFRESH_SECONDS = 2


def is_address(path: bytes) -> bool:
    return bool(_ADDRESS.match(path))


def may_hold_secret(path: bytes) -> bool:
    """Whether it is a URL with a query, where a signature would be, or with a password."""
    return bool(_URL_WITH_SECRET.match(path))


class Secret(Generic[Value]):
    """A value that pickles leave out.

    A pickle holds only a random name. A copy that is made in this process, or in a forked child,
    finds the value by that name. Anywhere else its value is None.
    """

    def __init__(self, value: Value | None) -> None:
        self.value = value
        self._name = os.urandom(16).hex()
        _secrets[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_secret, (self._name,)


_secrets: weakref.WeakValueDictionary[str, Secret[Any]] = weakref.WeakValueDictionary()


def _find_secret(name: str) -> Secret[Any]:
    return _secrets.get(name) or Secret(None)


class Remote:
    """The library's settings for some remote files. It keeps their credentials fresh."""

    def __init__(self, settings: Settings, keys: Secret[Keys], uses_s3: bool) -> None:
        self._arguments = settings, keys, uses_s3
        options = dict(settings.library)
        self._credentials: Any = None  # botocore's
        if uses_s3:
            signs = keys.value is None and not options["anonymous"]
            self._credentials = call_interruptibly(_ask_botocore, settings.profile, signs, options)
        self.handle = call_interruptibly(lambda: _core.create_remote(**options))
        if keys.value:
            self._set_keys(keys.value.key, keys.value.secret, keys.value.token)
        self.refresh_credentials()
        if hasattr(self._credentials, "refresh_needed"):
            _expiring.add(self)
            _start_refreshing(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, self._arguments

    def refresh_credentials(self) -> None:
        """Gives the library botocore's current credentials, which it renews before they expire."""
        if self._credentials is not None:
            frozen = self._credentials.get_frozen_credentials()
            self._set_keys(frozen.access_key, frozen.secret_key, frozen.token)

    def _set_keys(self, key: str, secret: str, token: str | None) -> None:
        encoded_token = token.encode() if token else None
        _core.set_credentials(self.handle, key.encode(), secret.encode(), encoded_token)


def configure(
    paths: tuple[bytes, ...], options: object, cache_dir: Any, cache_bytes: Any
) -> Remote:
    """Makes a Remote from the arguments of `open`."""
    settings, keys = _storage_options.parse({} if options is None else options)
    if cache_dir is not None:
        folder = _arguments.path("cache_dir", cache_dir)
        # Absolute, so that a copy which is made in another folder finds the same cache.
        settings.library["cache_dir"] = folder and os.path.abspath(os.path.expanduser(folder))
    settings.library["cache_bytes"] = _arguments.byte_count("cache_bytes", cache_bytes)
    return Remote(settings, Secret(keys), any(path[:3].lower() == b"s3:" for path in paths))


def _ask_botocore(profile: str | None, needs_credentials: bool, options: dict[str, Any]) -> Any:
    """Adds the user's AWS configuration to `options`, and returns botocore's credentials or None.

    Without botocore this does nothing, and the library reads the AWS environment variables itself.
    """
    if profile is not None:
        _arguments.require("botocore", "a profile in storage_options")
    try:
        sessions = importlib.import_module("botocore.session")
    except ImportError:
        return None
    try:
        session = sessions.Session(profile=profile)
        _add_configuration(session, options)
        credentials = session.get_credentials() if needs_credentials else None
        if credentials is not None:
            credentials.get_frozen_credentials()  # some kinds are fetched only now
    except Exception as error:
        raise InvalidValueError(f"botocore cannot get the AWS settings: {error}") from error
    return credentials


def _add_configuration(session: Any, options: dict[str, Any]) -> None:
    """Fills in the region, the certificates and the endpoint, where the caller gave none."""
    for name in "region", "ca_bundle":
        value = session.get_config_variable(name)
        if value and not (name == "region" and os.environ.get("AWS_REGION")):
            options.setdefault(name, os.fsencode(value))
    if "endpoint_url" in options:
        return
    # Only a client applies all of botocore's rules for endpoints. It sends no request, and the
    # placeholder keys keep it from searching for real ones.
    client = session.create_client("s3", aws_access_key_id="-", aws_secret_access_key="-")
    if not _AMAZON_ENDPOINT.fullmatch(client.meta.endpoint_url):
        options["endpoint_url"] = client.meta.endpoint_url.encode()


# The threads that fetch never call Python, so that no request waits for the GIL. Instead, a Python
# thread gives each Remote its new credentials.
_expiring: weakref.WeakSet[Remote] = weakref.WeakSet()


def _start_refreshing(remote: Remote) -> None:
    arguments = (weakref.ref(remote),)
    threading.Thread(target=_refresh, args=arguments, name="stl-credentials", daemon=True).start()


def _refresh(reference: weakref.ref[Remote]) -> None:
    while (remote := reference()) is not None:
        # botocore logs a failure. If it lasts, the server refuses the old credentials, and the
        # loader reports that.
        with contextlib.suppress(Exception):
            remote.refresh_credentials()
        del remote
        time.sleep(_REFRESH_SECONDS)


def _restart_refreshing() -> None:
    for remote in _expiring:
        _start_refreshing(remote)


os.register_at_fork(after_in_child=_restart_refreshing)
