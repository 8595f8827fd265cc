"""Keys and certificates. A mistake in one is a SettingsError that never quotes it."""

import json
import ssl
from collections.abc import Mapping
from pathlib import Path

from proxy.config import SETTINGS, Config
from proxy.wire.operator_input import SettingsError

KEY_SETTINGS = ("api_key", "admin_api_key", "upstream_api_key")  # each has a twin that ends in _file

Keys = Mapping[str, tuple[str, ...]]  # by those names


def read_keys(config: Config, name: str) -> tuple[str, ...]:
    """Those that one of KEY_SETTINGS and its file hold."""
    setting, given, path = SETTINGS[name], getattr(config, name), getattr(config, f"{name}_file")
    in_file = _read_file(path, f"{setting.key}-file") if path else []
    if not setting.is_list:
        if given is not None and path:
            raise SettingsError(f"give {setting.key} or {setting.key}-file, not both")
        if len(in_file) > 1:
            raise SettingsError(f"{setting.key}-file: {path} has more than one key")
        given = () if given is None else (given,)
    return (*(_checked(key, setting.key) for key in given), *in_file)


def serving_tls(config: Config) -> ssl.SSLContext | None:
    if config.tls_cert is None:
        if config.tls_key is not None:
            raise SettingsError("tls-key needs tls-cert")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
    except OSError as error:
        problem = _problem(error, "not a PEM certificate with its unencrypted key")
        files = " and ".join(str(path) for path in (config.tls_cert, config.tls_key) if path)
        raise SettingsError(f"tls-cert: cannot use {files}: {problem}") from None
    return context


def engine_tls(config: Config) -> ssl.SSLContext | None:
    if not config.upstream.startswith(("https:", "grpcs:")):
        if config.upstream_ca is not None:
            raise SettingsError("upstream-ca needs an https:// or grpcs:// upstream")
        return None
    try:
        return ssl.create_default_context(cafile=config.upstream_ca)
    except OSError as error:
        problem = _problem(error, "it has no PEM certificate")
        raise SettingsError(f"upstream-ca: cannot use {config.upstream_ca}: {problem}") from None


def _problem(error: OSError, of_content: str) -> str | None:
    return of_content if isinstance(error, ssl.SSLError) else error.strerror


def _read_file(path: Path, setting: str) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"{setting}: cannot read {path}: {error.strerror}") from None
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()
    # An empty file must not switch the check off.
    if not (keys := [_checked(line, setting) for line in lines if line.strip()]):
        raise SettingsError(f"{setting}: {path} has no key")
    return keys


def _checked(text: str, setting: str) -> str:
    key = text.strip()
    if not key or not key.isascii() or not key.isprintable() or " " in key:
        raise SettingsError(f"{setting}: a key must be printable ASCII with no space")
    return key
