"""A whole reply from a transport, for the proxy's own small questions."""

import asyncio

from proxy.engines.inflating import Inflating
from proxy.engines.transport import EngineRequest, Headers, Transport
from proxy.wire.errors import ApiError


class _Collector:
    def __init__(self) -> None:
        self.status = 0
        self.body = bytearray()
        self.ended: asyncio.Future[ApiError | None] = asyncio.get_running_loop().create_future()

    def on_head(self, status: int, headers: Headers) -> None:
        self.status = status

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_end(self, error: ApiError | None) -> None:
        if not self.ended.done():
            self.ended.set_result(error)


async def collect(transport: Transport, request: EngineRequest) -> tuple[int, bytes]:
    """The status and the body. Raises ApiError when there is no complete reply."""
    collector = _Collector()
    flow = transport.send(request, Inflating(collector))
    try:
        if error := await collector.ended:
            raise error
    finally:
        flow.close()
    return collector.status, bytes(collector.body)
