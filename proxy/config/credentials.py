"""Keys and certificates. A mistake in one is a SettingsError that never quotes it."""

import ssl
from pathlib import Path

from proxy.config import Config
from proxy.wire.operator_input import SettingsError


def client_keys(config: Config) -> tuple[str, ...]:
    from_file = _read_keys(config.api_key_file, "api-key-file") if config.api_key_file else []
    return (*(_checked(key, "api-key") for key in config.api_key), *from_file)


def admin_keys(config: Config) -> tuple[str, ...]:
    path = config.admin_api_key_file
    from_file = _read_keys(path, "admin-api-key-file") if path else []
    return (*(_checked(key, "admin-api-key") for key in config.admin_api_key), *from_file)


def engine_key(config: Config) -> str | None:
    if config.upstream_api_key_file is None:
        key = config.upstream_api_key
        return None if key is None else _checked(key, "upstream-api-key")
    if config.upstream_api_key is not None:
        raise SettingsError("give upstream-api-key or upstream-api-key-file, not both")
    key, *others = _read_keys(config.upstream_api_key_file, "upstream-api-key-file")
    if others:
        raise SettingsError(f"upstream-api-key-file: {config.upstream_api_key_file} has more than one key")
    return key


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
        problem = "not a PEM certificate with its unencrypted key" if _is_tls(error) else error.strerror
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
        problem = "it has no PEM certificate" if _is_tls(error) else error.strerror
        raise SettingsError(f"upstream-ca: cannot use {config.upstream_ca}: {problem}") from None


def _is_tls(error: OSError) -> bool:
    return isinstance(error, ssl.SSLError)


def _read_keys(path: Path, setting: str) -> list[str]:
    try:
        lines = path.read_bytes().decode("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise SettingsError(f"{setting}: cannot read {path}: {error.strerror}") from None
    # An empty file must not switch the check off.
    if not (keys := [_checked(line, setting) for line in lines if line.strip()]):
        raise SettingsError(f"{setting}: {path} has no key")
    return keys


def _checked(text: str, setting: str) -> str:
    key = text.strip()
    if not key or not key.isascii() or not key.isprintable() or " " in key:
        raise SettingsError(f"{setting}: a key must be printable ASCII with no space")
    return key
