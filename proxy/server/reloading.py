"""The settings of a running server, and reading them again when one of their files changes."""

import mmap
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from proxy.capture import tracing
from proxy.config import SETTINGS, Config, credentials
from proxy.config.last_good import LastGood, Texts, read_last_good
from proxy.config.sources import Sources
from proxy.server.access import Access
from proxy.telemetry import logs
from proxy.telemetry.metrics.board import Sheet
from proxy.telemetry.metrics.series import RELOAD_FAILING, RELOADS
from proxy.wire.operator_input import SettingsError, toml_texts

log = structlog.get_logger()

POLL_SECS = 1.0
_NAMES_OF_THIS_HOST = ({"localhost", "127.0.0.1", "0.0.0.0", "::"}, {"::1", "::"})

_Stamps = dict[Path, tuple[int, int, int] | None]


@dataclass(frozen=True)
class Loaded:
    """A config with all that its files hold, so that a later mistake in one cannot reach a worker."""

    config: Config
    access: Access
    tls: ssl.SSLContext | None


def load(config: Config) -> Loaded:
    """Raises SettingsError."""
    if config.observe and config.speaks_grpc:
        raise SettingsError("observe needs an HTTP engine: over gRPC there is no unchanged reply to pass on")
    if _is_own_upstream(config):
        raise SettingsError(
            f"upstream {config.upstream} is the proxy's own address; move the engine, or change --listen"
        )
    keys = {name: credentials.read_keys(config, name) for name in credentials.KEY_SETTINGS}
    is_open = keys["upstream_api_key"] and not keys["api_key"]
    if is_open and not config.allow_anonymous and not _is_loopback(config.listen_address[0]):
        raise SettingsError(
            f"anyone who reaches {config.listen} could use the engine's key;"
            " set --api-key or --api-key-file, or --allow-anonymous if that is meant"
        )
    return Loaded(config, Access(config, keys), credentials.serving_tls(config))


class Reloader:
    """Settings that have a mistake change nothing but the keys and the certificate, which never wait."""

    def __init__(self, sources: Sources, last_good_file: Path | None = None) -> None:
        """Raises SettingsError."""
        self._sources = sources
        self._last_good_file = last_good_file
        self._failure: str | None = None
        self._was_refused = mmap.mmap(-1, 1)  # by the first process to read a change; forks share it
        saved = read_last_good(last_good_file)
        self._stamps = self._last_seen = _look([sources.file])
        try:
            self.loaded, self._good, _ = self._load(None, {}, self._stamps, saved.keys if saved else ())
        except Exception as error:
            if saved is None:
                raise
            try:
                self.loaded, self._good = self._load(None, saved.texts, self._stamps, ())[0], saved
            except SettingsError:
                raise error from None
            self.loaded = self._rotated()
            self._failure = ""  # the first poll tries again, and reports the cause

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
        """Whether anything was applied. `apply` may refuse new settings with SettingsError.

        Without a sheet, another process has read the same files, and has reported on them.
        """
        old = self.loaded
        stamps = _look(self._files(old.config))
        is_news = asked or stamps != self._stamps
        self._stamps = self._last_seen = dict(stamps)
        if (sheet or not self._was_refused[0]) and self._reload_all(sheet, apply, stamps, is_news):
            return True
        rotated = self._rotated()
        changed = _changed(old, rotated)
        if not (changed or (is_news and rotated.tls)):
            return False
        with suppress(SettingsError):  # only from a recorder that could not open its port before either
            apply(rotated)
        self.loaded = rotated
        if sheet and changed:
            self.save()
            log.info("keys_rotated", changed=changed)
        return True

    def save(self) -> None:
        try:
            if self._last_good_file:
                self._good.save(self._last_good_file)
        except OSError as error:  # a full disk must not stop a pod
            log.warning("last_good_not_saved", file=str(self._last_good_file), cause=error.strerror)

    def _reload_all(
        self, sheet: Sheet | None, apply: Callable[[Loaded], None], stamps: _Stamps, is_news: bool
    ) -> bool:
        old = self.loaded
        try:
            loaded, good, fixed = self._load(old.config, {}, stamps, self._good.keys, sheet is not None)
            apply(loaded)
        except Exception as error:  # whatever it is, the next change must still be read
            # Another exception's text may quote a key.
            cause = str(error) if isinstance(error, SettingsError) else type(error).__name__
            if is_news or cause != self._failure:
                log.error("reload_failed", cause=cause)
                if sheet:
                    self._was_refused[0] = True
                    sheet.add((RELOADS.name, "failed"))
                    sheet.add(RELOAD_FAILING, not self._failure)
            self._failure = cause
            return False
        if sheet and self._failure:
            self._was_refused[0] = False
            sheet.add(RELOAD_FAILING, -1)
        self.loaded, self._good, self._failure = loaded, good, None
        logs.set_level(loaded.config)
        self._stamps = self._last_seen = {path: stamps[path] for path in self._files(loaded.config) if path}
        if sheet:
            sheet.add((RELOADS.name, "applied"))
            self.save()
            log.info("reloaded", changed=_changed(old, loaded))
            if fixed:
                log.warning("restart_needed", settings=[SETTINGS[name].key for name in fixed])
        return True

    def _load(
        self, old: Config | None, texts: Texts, stamps: _Stamps, keys: Iterable[str], is_first: bool = True
    ) -> tuple[Loaded, LastGood, list[str]]:
        """Also gives the settings that keep their old value, and adds the files that it reads to `stamps`.

        The settings in `keys` must still have a key. `is_first` is for the first process to read a change.
        """
        with toml_texts(texts):
            config = self._sources.config()
            fixed = _needing_restart(old, config) if old else []
            config = replace(config, **{name: getattr(old, name) for name in fixed})
            stamps.update(_look(self._files(config)) | stamps)  # before reading, so that no change is missed
            loaded = load(config)
            with_keys = {name: texts for name, found in loaded.access.keys.items() if found}
            if lost := [SETTINGS[name].key for name in keys if name not in with_keys]:
                raise SettingsError(f"{lost[0]}: a reload never removes the last key; restart to do without")
            if is_first:
                _try_debugging(config, old)
        return loaded, LastGood(texts, with_keys), fixed

    def _rotated(self) -> Loaded:
        """What is loaded, with each kind of key and the certificate read by itself.

        If the settings file now gives no usable key, its text at the last rotation says where to look.
        """
        config, keys, tls = self.loaded.config, dict(self.loaded.access.keys), self.loaded.tls
        for name, earlier in self._good.keys.items():
            unset = {each: SETTINGS[each].default for each in (name, f"{name}_file")}
            for texts in ({}, earlier):
                with suppress(Exception), toml_texts(texts):
                    given = replace(config, **unset | self._sources.values(only=unset))
                    if found := credentials.read_keys(given, name):
                        config, keys[name], self._good.keys[name] = given, found, texts
                        break
        with suppress(SettingsError):
            tls = credentials.serving_tls(config)
        return Loaded(config, Access(config, keys), tls)

    def _files(self, config: Config) -> list[Path | None]:
        keys = (config.api_key_file, config.admin_api_key_file, config.upstream_api_key_file)
        return [self._sources.file, *config.profile_file, *keys, config.tls_cert, config.tls_key]


def _look(files: list[Path | None]) -> _Stamps:
    """Links are followed, since the kubelet changes a mounted file by swapping one."""
    stamps: _Stamps = dict.fromkeys(filter(None, files))
    for path in stamps:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
    return stamps


def _is_own_upstream(config: Config) -> bool:
    """vLLM's default port is ours too. Until it has taken the port, the proxy would ask itself for ever."""
    url, (host, port) = urlsplit(config.upstream), config.listen_address
    hosts = {url.hostname, host.lower()}
    is_same_host = len(hosts) == 1 or any(hosts <= names for names in _NAMES_OF_THIS_HOST)
    return is_same_host and port == (url.port or (443 if url.scheme == "https" else 80))


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def _try_debugging(config: Config, old: Config | None) -> None:
    """With workers another process opens these, too late to refuse the other settings."""
    if config.capture_file and config.capture_file != (old and old.capture_file):
        tracing.check_capture_file(config.capture_file)
    if config.debug_port and config.debug_port != (old and old.debug_port):
        tracing.debug_socket(config.debug_port).close()


def _changed(old: Loaded, new: Loaded) -> list[str]:
    """A key counts also when only its file's content has changed."""
    return [
        each.key
        for name, each in SETTINGS.items()
        if getattr(old.config, name) != getattr(new.config, name)
        or set(old.access.keys.get(name, ())) != set(new.access.keys.get(name, ()))
    ]


def _needing_restart(old: Config, new: Config) -> list[str]:
    names = [name for name, setting in SETTINGS.items() if setting.needs_restart]
    if (old.tls_cert is None) != (new.tls_cert is None):  # a listening socket cannot start or stop TLS
        names += ["tls_cert", "tls_key"]
    return [name for name in names if getattr(old, name) != getattr(new, name)]
