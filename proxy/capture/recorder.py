"""Where capture lines go: the inspector's ring, the capture file, or both."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import structlog

from proxy.capture.capture_file import CaptureFile
from proxy.capture.ring import Ring
from proxy.config import Config

log = structlog.get_logger()

_FLUSH_SECS = 3.0


@dataclass
class Recorder:
    sinks: list[Callable[[bytes], None]] = field(default_factory=list)
    inspector_url: str | None = None

    def add(self, line: bytes) -> None:
        """It neither blocks nor raises."""
        for sink in self.sinks:
            sink(line)


@asynccontextmanager
async def recording(config: Config) -> AsyncIterator[Recorder]:
    recorder = Recorder()
    async with AsyncExitStack() as stack:
        if config.capture_file is not None:
            only_repaired = config.capture_filter == "repaired"
            file = CaptureFile(config.capture_file, config.capture_max_bytes, only_repaired)
            stack.push_async_callback(asyncio.to_thread, file.close, _FLUSH_SECS)
            recorder.sinks.append(file.add)
        if config.debug_port is not None:
            from proxy.capture.inspector.server import inspecting

            ring = Ring(config.debug_requests)
            recorder.inspector_url = await stack.enter_async_context(inspecting(config, ring))
            recorder.sinks.append(ring.add)
            log.info("inspector_listening", url=recorder.inspector_url)
        yield recorder
