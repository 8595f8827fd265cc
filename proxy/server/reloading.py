"""The settings of a running server, and reading them again when one of their files changes."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from proxy.catalog.profiles import Profiles, load_profiles, reading_again
from proxy.config import Config, credentials
from proxy.config.schema import settings_of
from proxy.server.access import Access
from proxy.telemetry import logs
from proxy.telemetry.metrics.board import Sheet
from proxy.telemetry.metrics.series import RELOADS
from proxy.wire.operator_input import SettingsError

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
    open_to_others = not credentials.client_keys(config) and config.listen_address[0] in ("0.0.0.0", "::")
    if loaded.access.engine_key and open_to_others:
        log.warning("no_client_key", detail="Whoever reaches this port uses the engine's key. Set --api-key.")
    return loaded


class Reloader:
    """`read` gives the config as its sources have it now, or raises SettingsError."""

    def __init__(self, config: Config, read: Callable[[], Config], settings_file: Path | None) -> None:
        self._read = read
        self._settings_file = settings_file
        self._stamps = self._last_seen = self._look(config)  # before reading, so that no change is missed
        self.loaded = load(config)
        self._failure: str | None = None

    @property
    def has_files(self) -> bool:
        return bool(self._stamps)

    def is_due(self) -> bool:
        """Call it every POLL_SECS. A change must have stood for one poll: a file may be half written."""
        stamps, before = self._look(self.loaded.config), self._last_seen
        self._last_seen = stamps
        # What failed may name a file that is not watched yet, such as a profile that is still to come.
        return stamps == before and (stamps != self._stamps or self._failure is not None)

    def reload(self, sheet: Sheet | None, apply: Callable[[Loaded], None], asked: bool = False) -> bool:
        """Whether the new settings hold. `apply` may refuse them with SettingsError.

        Without a sheet, another process has read the same files, and has reported on them.
        """
        old = self.loaded.config
        stamps = self._look(old)
        is_news = asked or stamps != self._stamps
        self._stamps = self._last_seen = stamps
        try:
            with reading_again():
                wanted = self._read()
                fixed = _needing_restart(old, wanted)
                config = replace(wanted, **{name: getattr(old, name) for name in fixed})
                stamps = self._look(config) | stamps
                loaded = load(config)
            apply(loaded)
        except SettingsError as error:
            if is_news or str(error) != self._failure:
                log.error("reload_failed", cause=str(error))
                if sheet:
                    sheet.add((RELOADS.name, "failed"))
            self._failure = str(error)
            return False
        self.loaded, self._failure = loaded, None
        logs.set_level(config)
        self._stamps = self._last_seen = {path: stamps[path] for path in self._files(config)}
        if sheet:
            sheet.add((RELOADS.name, "applied"))
            changed = [
                each.key for name, each in _SETTINGS.items() if getattr(old, name) != getattr(config, name)
            ]
            log.info("reloaded", changed=changed)
            if fixed:
                log.warning("restart_needed", settings=[_SETTINGS[name].key for name in fixed])
        return True

    def _files(self, config: Config) -> list[Path]:
        keys = (config.api_key_file, config.admin_api_key_file, config.upstream_api_key_file)
        files = (self._settings_file, *config.profile_file, *keys, config.tls_cert, config.tls_key)
        return [path for path in files if path]

    def _look(self, config: Config) -> _Stamps:
        """Links are followed, since the kubelet changes a mounted file by swapping one."""
        stamps: _Stamps = dict.fromkeys(self._files(config))
        for path in stamps:
            with suppress(OSError):
                status = path.stat()
                stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
        return stamps


_SETTINGS = settings_of(Config)


def _needing_restart(old: Config, new: Config) -> list[str]:
    names = [name for name, setting in _SETTINGS.items() if setting.about.needs_restart]
    if (old.tls_cert is None) != (new.tls_cert is None):  # a listening socket cannot start or stop TLS
        names += ["tls_cert", "tls_key"]
    return [name for name in names if getattr(old, name) != getattr(new, name)]
