"""Each suite puts one peer under load, and returns its figures by name."""

import asyncio
import statistics
from collections.abc import Awaitable, Iterable

from bench.client import Client
from bench.engine import Engine
from bench.peers import Peer
from bench.traffic import SCRIPTS, STEP_SECS, request

Figures = dict[str, float]

STREAMS = 256
_ARRIVAL_SECS = 1.0  # over which the streams of the latency suite start


async def cost(peer: Peer, engine: Engine) -> Figures:
    return {
        "`clean`, per event (µs)": await per_event(peer, "clean"),
        "`raw`, per event (µs)": await per_event(peer, "raw"),
        "Memory after 256 streams (MB)": peer.memory_mb(),
        "Small request (µs)": await _per_request(peer, turns=0, clients=8, each=200),
        "400 kB request (µs)": await _per_request(peer, turns=100, clients=4, each=25),
        "Start to ready (s)": peer.start_secs,
    }


async def latency(peer: Peer, engine: Engine) -> Figures:
    direct, through = await _delays(engine.port, engine), await _delays(peer.port, engine)
    return {f"Added time {name} (ms)": through[name] - direct[name] for name in direct}


async def scale(peer: Peer, engine: Engine) -> Figures:
    """At 1.0, ten times the work costs ten times as much."""
    engine.step_secs = 0
    figures = {"Peak events per second per core": 1e6 / await per_event(peer, "long", streams=64)}
    engine.step_secs = STEP_SECS
    if peer.name != "tokenmend":
        return figures
    usual = await per_event(peer, "raw")
    engine.step_secs = 10 * STEP_SECS  # the same events per second
    figures["Cost per event at 10x the streams"] = await per_event(peer, "raw", 10 * STREAMS) / usual
    engine.step_secs = 0
    usual = await per_event(peer, "argument", streams=16)
    figures["Cost per event at 10x the argument"] = await per_event(peer, "argument_x10", streams=16) / usual
    usual = await _per_request(peer, turns=100, clients=4, each=25)
    figures["Cost per byte at 10x the history"] = (
        await _per_request(peer, 1000, clients=4, each=5) / usual / 10
    )
    engine.step_secs = 0.001
    figures["Longest stall beside 10 MB requests (ms)"] = await _stall(peer, engine)
    engine.step_secs = STEP_SECS
    return figures


async def over_grpc(peer: Peer) -> Figures:
    """Here smg detokenizes and parses too. More streams would outrun the Python engine."""
    return {
        "`raw` over gRPC, per event (µs)": await per_event(peer, "raw", streams=64),
        "Memory over gRPC, with a tiny tokenizer (MB)": peer.memory_mb(),
    }


async def per_event(peer: Peer, script: str, streams: int = STREAMS) -> float:
    asking = [Client().ask(peer.port, request(script, number)) for number in range(streams)]
    micros, clients = await cpu_micros(peer, asking)
    repairs = peer.name == "tokenmend" and "</think>" in SCRIPTS[script]
    if repairs and any(b"<|tool_call" in each.reply or b'"write"' not in each.reply for each in clients):
        raise RuntimeError("a stream was not repaired, so its cost does not count")
    return micros / streams / len(SCRIPTS[script])


async def _per_request(peer: Peer, turns: int, clients: int, each: int) -> float:
    data = request("short", turns=turns)
    micros, _ = await cpu_micros(peer, [Client().ask(peer.port, data, each) for _ in range(clients)])
    return micros / clients / each


async def cpu_micros(peer: Peer, asking: Iterable[Awaitable[Client]]) -> tuple[float, list[Client]]:
    before = peer.cpu_secs()
    clients = await asyncio.gather(*asking)
    return (peer.cpu_secs() - before) * 1e6, clients


async def _delays(port: int, engine: Engine) -> Figures:
    spacing = _ARRIVAL_SECS / STREAMS
    clients = await asyncio.gather(
        *(
            Client().ask(port, request("clean", number), delay_secs=number * spacing)
            for number in range(STREAMS)
        )
    )
    samples = {
        "to first token": [client.arrivals[1] - client.asked_at for client in clients],
        "per token": [
            delay for number, each in enumerate(clients) for delay in _token_delays(each, engine, number)
        ],
    }
    return {
        f"{name}, p{rank}": statistics.quantiles(delays, n=100)[rank - 1] * 1e3
        for name, delays in samples.items()
        for rank in (50, 99)
    }


async def _stall(peer: Peer, engine: Engine) -> float:
    large = request("short", 1, turns=2450)
    stream, _ = await asyncio.gather(
        Client().ask(peer.port, request("long")), Client().ask(peer.port, large, times=5, delay_secs=0.2)
    )
    return max(_token_delays(stream, engine, 0)) * 1e3


def _token_delays(client: Client, engine: Engine, number: int) -> list[float]:
    """The first event holds only the role."""
    return [came - left for came, left in zip(client.arrivals[1:], engine.sent_at[number], strict=False)]
