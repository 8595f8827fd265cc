"""Measures the named rows. smg gets each as Chat Completions."""

from collections.abc import AsyncIterator, Mapping

from bench.client import Client
from bench.engine import Engine
from bench.measures import STREAMS as _AT_ONCE
from bench.measures import cpu_micros
from bench.peers import Peer, Setup
from bench.streams import STREAMS, Stream, event, is_repaired
from bench.traffic import compact, post
from bench.turns import TURNS, Turn, is_rewritten

ROWS: dict[str, Stream | Turn] = dict(sorted(STREAMS.items())) | TURNS

_CLIENTS, _REQUESTS_EACH = 4, 15


async def one_round(
    rows: list[str], ours: Mapping[Setup, Peer], others: list[Peer], engine: Engine
) -> AsyncIterator[tuple[str, str, float]]:
    """Yields each figure's name, its peer and its value."""
    measured: dict[tuple[str, bytes, bytes], float] = {}  # rows that differ only for tokenmend share a run
    for name in rows:
        row = ROWS[name]
        events = row.events() if isinstance(row, Stream) else []
        figure = f"`{name}`, per {'event' if events else 'request'} (µs)"
        if isinstance(row, Turn) and row.drops_reasoning:
            await _fill_store(row, ours[row.setup], engine)
        engine.answer_with(events)
        request = post(row.api, compact(row.body(row.api)))
        yield figure, "tokenmend", await _cost(name, ours[row.setup], request, engine)
        request = post("chat", compact(row.body("chat")))
        for peer in others:
            load = peer.name, request, b"".join(events)
            if load not in measured:
                measured[load] = await _cost(name, peer, request, engine)
            yield figure, peer.name, measured[load]


async def _fill_store(row: Turn, peer: Peer, engine: Engine) -> None:
    for body, written in row.earlier_steps():
        engine.answer_with([event("sglang", 0, {}, None), event("sglang", 1, {"content": written}, "stop")])
        await Client().ask(peer.port, post("chat", compact(body)))


async def _cost(name: str, peer: Peer, request: bytes, engine: Engine) -> float:
    row = ROWS[name]
    if isinstance(row, Turn):
        asking = [Client().ask(peer.port, request, _REQUESTS_EACH) for _ in range(_CLIENTS)]
        micros, _ = await cpu_micros(peer, asking)
        if peer.name == "tokenmend" and not is_rewritten(row, engine.last_request):
            raise RuntimeError(f"the {name} request was not rewritten, so its cost does not count")
        return micros / _CLIENTS / _REQUESTS_EACH
    micros, clients = await cpu_micros(peer, [Client().ask(peer.port, request) for _ in range(_AT_ONCE)])
    if peer.name == "tokenmend" and not all(is_repaired(row, bytes(each.reply)) for each in clients):
        raise RuntimeError(f"the {name} stream was not repaired, so its cost does not count")
    return micros / _AT_ONCE / len(row.deltas)
