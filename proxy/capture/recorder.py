"""Where capture lines go: the inspector's ring, the capture file, or both."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import structlog

from proxy.capture import detected
from proxy.capture.capture_file import CaptureFile
from proxy.capture.ring import Ring
from proxy.config import Config

log = structlog.get_logger()

_FLUSH_SECS = 3.0


class Recorder:
    def __init__(self) -> None:
        self.inspector_url: str | None = None
        self._config: Config | None = None
        self._file: CaptureFile | None = None
        self._ring: Ring | None = None
        self._detected: tuple[bytes, float] | None = None  # the last line, and when it came
        self._inspector = AsyncExitStack()

    def add(self, line: bytes) -> None:
        """It neither blocks nor raises."""
        if line.startswith(detected.START):
            self._detected = line, time.monotonic()
            return
        if self._file:
            self._file.add(line)
        if self._ring:
            self._ring.add(line)

    async def configure(self, config: Config) -> None:
        """Opens and closes what has changed. If it raises SettingsError, nothing has."""
        old, file = self._config, self._file
        if old is None or _file_settings(old) != _file_settings(config):
            path, most_bytes, only_repaired = _file_settings(config)
            file = CaptureFile(path, most_bytes, only_repaired) if path else None
        try:
            if old is None or old.debug_port != config.debug_port:
                await self._move_inspector(config)
        except BaseException:
            await self._close_file(None if file is self._file else file)
            raise
        if self._ring:
            self._ring.most_lines = config.debug_requests
        self._config, self._file, closing = config, file, self._file
        await self._close_file(None if closing is file else closing)

    async def close(self) -> None:
        await self._inspector.aclose()
        await self._close_file(self._file)

    async def _move_inspector(self, config: Config) -> None:
        opened, ring, url = AsyncExitStack(), None, None
        if config.debug_port is not None:
            from proxy.capture.inspector.server import inspecting

            ring = self._ring or Ring(config.debug_requests)
            page = inspecting(config, ring, lambda: self._config or config, lambda: self._detected)
            url = await opened.enter_async_context(page)
            log.info("inspector_listening", url=url)
        await self._inspector.aclose()
        self._inspector, self._ring, self.inspector_url = opened, ring, url

    async def _close_file(self, file: CaptureFile | None) -> None:
        if file:
            await asyncio.to_thread(file.close, _FLUSH_SECS)


def _file_settings(config: Config) -> tuple[Path | None, int, bool]:
    return config.capture_file, config.capture_max_bytes, config.capture_filter == "repaired"


@asynccontextmanager
async def recording(config: Config) -> AsyncIterator[Recorder]:
    recorder = Recorder()
    await recorder.configure(config)
    try:
        yield recorder
    finally:
        await recorder.close()
