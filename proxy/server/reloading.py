"""The settings of a running server, and reading them again when one of their files changes."""

import errno
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path

import structlog

from proxy.catalog.profiles import Profiles, load_profiles, reading_again
from proxy.config import Config, credentials
from proxy.config.last_good import LastGood, read_last_good
from proxy.config.schema import settings_of
from proxy.server.access import Access
from proxy.telemetry import logs
from proxy.telemetry.metrics.board import Sheet
from proxy.telemetry.metrics.series import RELOAD_FAILING, RELOADS
from proxy.wire.operator_input import SettingsError, toml_texts

log = structlog.get_logger()

POLL_SECS = 1.0

_Stamps = dict[Path, tuple[int, int, int] | None]


@dataclass(frozen=True)
class Loaded:
    """A config with all that its files hold, so that a later mistake in one cannot reach a worker."""

    config: Config
    access: Access
    tls: ssl.SSLContext | None
    profiles: Profiles


def load(config: Config) -> Loaded:
    """Raises SettingsError."""
    if config.observe and config.speaks_grpc:
        raise SettingsError("observe needs an HTTP engine: over gRPC there is no unchanged reply to pass on")
    loaded = Loaded(
        config, Access(config), credentials.serving_tls(config), load_profiles(config.profile_file)
    )
    is_open = loaded.access.engine_key and not loaded.access.digests["api-key"]
    if is_open and not config.allow_anonymous and not _is_loopback(config.listen_address[0]):
        raise SettingsError(
            f"anyone who reaches {config.listen} could use the engine's key;"
            " set --api-key or --api-key-file, or --allow-anonymous if that is meant"
        )
    return loaded


class Reloader:
    """`read` gives the config as its sources have it now, or raises SettingsError, and so does this."""

    def __init__(
        self, read: Callable[[], Config], settings_file: Path | None, last_good_file: Path | None = None
    ) -> None:
        self._read = read
        self._settings_file = settings_file
        self._last_good_file = last_good_file
        self._failure: str | None = None
        saved, texts = read_last_good(last_good_file), dict[str, str]()
        stamps = _look([settings_file])
        try:
            self.loaded, _ = self._load(None, texts, stamps, saved.keys if saved else [])
        except Exception as error:
            if saved is None:
                raise
            try:
                self.loaded, _ = self._load(None, texts := saved.texts, stamps, [])
            except SettingsError:
                raise error from None
            self._failure = ""  # the first poll tries again, and reports the cause
        self._stamps = self._last_seen = stamps
        self._texts = texts

    @property
    def is_failing(self) -> bool:
        return self._failure is not None

    @property
    def has_files(self) -> bool:
        return bool(self._stamps)

    def is_due(self) -> bool:
        """Call it every POLL_SECS. A change must have stood for one poll: a file may be half written."""
        stamps, before = _look(self._files(self.loaded.config)), self._last_seen
        self._last_seen = stamps
        # What failed may name a file that is not watched yet, such as a profile that is still to come.
        return stamps == before and (stamps != self._stamps or self.is_failing)

    def reload(self, sheet: Sheet | None, apply: Callable[[Loaded], None], asked: bool = False) -> bool:
        """Whether the new settings hold. `apply` may refuse them with SettingsError.

        Without a sheet, another process has read the same files, and has reported on them.
        """
        old, texts = self.loaded, dict[str, str]()
        stamps = _look(self._files(old.config))
        is_news = asked or stamps != self._stamps
        self._stamps = self._last_seen = dict(stamps)
        try:
            loaded, fixed = self._load(old.config, texts, stamps, _with_keys(old), sheet is not None)
            apply(loaded)
        except Exception as error:  # whatever it is, the next change must still be read
            # Another exception's text may quote a key.
            cause = str(error) if isinstance(error, SettingsError) else type(error).__name__
            if is_news or cause != self._failure:
                log.error("reload_failed", cause=cause)
                if sheet:
                    sheet.add((RELOADS.name, "failed"))
                    sheet.add(RELOAD_FAILING, not self._failure)
            self._failure = cause
            return False
        if sheet and self._failure:
            sheet.add(RELOAD_FAILING, -1)
        self.loaded, self._texts, self._failure = loaded, texts, None
        logs.set_level(loaded.config)
        self._stamps = self._last_seen = {path: stamps[path] for path in self._files(loaded.config) if path}
        if sheet:
            sheet.add((RELOADS.name, "applied"))
            self.save()
            log.info("reloaded", changed=_changed(old, loaded))
            if fixed:
                log.warning("restart_needed", settings=[_SETTINGS[name].key for name in fixed])
        return True

    def save(self) -> None:
        try:
            if self._last_good_file:
                LastGood(self._texts, _with_keys(self.loaded)).save(self._last_good_file)
        except OSError as error:  # a full disk must not stop a pod
            log.warning("last_good_not_saved", file=str(self._last_good_file), cause=error.strerror)

    def _load(
        self,
        old: Config | None,
        texts: dict[str, str],
        stamps: _Stamps,
        keys: list[str],
        is_first: bool = True,
    ) -> tuple[Loaded, list[str]]:
        """Also gives the settings that keep their old value, and adds what it reads to `texts` and `stamps`.

        The settings in `keys` must still have a key. `is_first` is for the first process to read a change.
        """
        with reading_again(), toml_texts(texts):
            config = self._read()
            fixed = _needing_restart(old, config) if old else []
            config = replace(config, **{name: getattr(old, name) for name in fixed})
            stamps.update(_look(self._files(config)) | stamps)  # before reading, so that no change is missed
            loaded = load(config)
            if lost := [name for name in keys if name not in _with_keys(loaded)]:
                raise SettingsError(f"{lost[0]}: a reload never removes the last key; restart to do without")
            if is_first:
                _try_debugging(config, old)
        return loaded, fixed

    def _files(self, config: Config) -> list[Path | None]:
        keys = (config.api_key_file, config.admin_api_key_file, config.upstream_api_key_file)
        return [self._settings_file, *config.profile_file, *keys, config.tls_cert, config.tls_key]


def _look(files: list[Path | None]) -> _Stamps:
    """Links are followed, since the kubelet changes a mounted file by swapping one."""
    stamps: _Stamps = dict.fromkeys(filter(None, files))
    for path in stamps:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
    return stamps


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def _try_debugging(config: Config, old: Config | None) -> None:
    """With workers another process opens these, too late to refuse the other settings."""
    if config.capture_file and config.capture_file != (old and old.capture_file):
        try:
            os.close(os.open(config.capture_file, os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise SettingsError(
                    f"capture-file: cannot write {config.capture_file}: {error.strerror}"
                ) from None
    if config.debug_port and config.debug_port != (old and old.debug_port):
        try:
            socket.create_server(("127.0.0.1", config.debug_port)).close()
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise SettingsError(f"debug-port: cannot listen on {config.debug_port}: {reason}") from None


def _with_keys(loaded: Loaded) -> list[str]:
    return [name for name, digests in loaded.access.digests.items() if digests]


def _changed(old: Loaded, new: Loaded) -> list[str]:
    """A key counts also when only its file's content has changed."""
    return [
        each.key
        for name, each in _SETTINGS.items()
        if getattr(old.config, name) != getattr(new.config, name)
        or old.access.digests.get(each.key) != new.access.digests.get(each.key)
    ]


_SETTINGS = settings_of(Config)


def _needing_restart(old: Config, new: Config) -> list[str]:
    names = [name for name, setting in _SETTINGS.items() if setting.about.needs_restart]
    if (old.tls_cert is None) != (new.tls_cert is None):  # a listening socket cannot start or stop TLS
        names += ["tls_cert", "tls_key"]
    return [name for name in names if getattr(old, name) != getattr(new, name)]
