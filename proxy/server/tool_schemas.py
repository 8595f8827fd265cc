"""The parsed tool schemas of running requests. Agents send the same ones, so equal ones are kept once."""

from collections import OrderedDict
from dataclasses import dataclass

from proxy.request.record import Record
from proxy.wire import jsonio, large_json
from proxy.wire.jsonio import JsonObject

# Until the requests that have tools add up to this, they keep their own, and sharing costs them nothing.
_MOST_UNSHARED_BYTES = 16 << 20
_NAME_BYTES = 160  # what each request still keeps for a tool


@dataclass(slots=True)
class _Shared:
    source: bytes
    schema: JsonObject
    size: int
    users: int = 0


class ToolSchemas:
    def __init__(self) -> None:
        self.size = 0  # of the shared ones, in bytes of memory
        self._shared: dict[bytes, _Shared] = {}
        # Both by the id of a request's record.
        self._unshared: OrderedDict[int, tuple[dict[str, JsonObject], int]] = OrderedDict()
        self._used: dict[int, list[_Shared]] = {}
        self._unshared_bytes = 0

    def keep(self, record: Record, tools: dict[str, JsonObject], request_bytes: int) -> None:
        """Until `release`, a schema in `tools` may be replaced by an equal one, which must not be changed."""
        if id(record) in self._unshared:  # --recover still holds those of the earlier attempt
            self._share_all(id(record))
        self._unshared[id(record)] = tools, request_bytes
        self._unshared_bytes += request_bytes
        while self._unshared_bytes > _MOST_UNSHARED_BYTES:
            self._share_all(next(iter(self._unshared)))

    def release(self, record: Record) -> None:
        if own := self._unshared.pop(id(record), None):
            self._unshared_bytes -= own[1]
        for shared in self._used.pop(id(record), ()):
            self.size -= _NAME_BYTES
            shared.users -= 1
            if not shared.users:
                self.size -= shared.size
                del self._shared[shared.source]

    def _share_all(self, owner: int) -> None:
        tools, request_bytes = self._unshared.pop(owner)
        self._unshared_bytes -= request_bytes
        self._used.setdefault(owner, []).extend([self._share(tools, name) for name in tools])

    def _share(self, tools: dict[str, JsonObject], name: str) -> _Shared:
        source = jsonio.dumps(tools[name])
        shared = self._shared.get(source)
        if shared is None:
            source = bytes(memoryview(source))  # orjson's result has room to spare
            parsed = large_json.measure(source)
            size = len(source) + parsed.text_bytes + parsed.value_bytes
            shared = self._shared[source] = _Shared(source, tools[name], size)
            self.size += size
        tools[name] = shared.schema
        shared.users += 1
        self.size += _NAME_BYTES
        return shared
