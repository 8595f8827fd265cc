"""make bench [ARGS='--suites cost --rounds 5']"""

import argparse
import asyncio
import gc
import resource
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import uvloop

from bench import grpc_engine, measures
from bench.engine import Engine
from bench.measures import Figures
from bench.peers import Peer, Setup, started
from bench.rows import ROWS, one_round

Results = dict[str, dict[str, list[float]]]  # by figure and peer, one value for each round

_HTTP_SUITES = {"cost": measures.cost, "latency": measures.latency, "scale": measures.scale}
_SUITES = [*_HTTP_SUITES, "traffic", "grpc"]


async def _run(suites: list[str], names: list[str], rows: list[str], rounds: int) -> Results:
    results: Results = defaultdict(lambda: defaultdict(list))

    async def start(stack: ExitStack, name: str, upstream: str, setup: Setup) -> Peer:
        return await asyncio.to_thread(stack.enter_context, started(name, upstream, folder, setup))

    async def take_turns(
        names: list[str], upstream: str, measure: Callable[[Peer], Awaitable[Figures]]
    ) -> None:
        with ExitStack() as stack:
            peers = [await start(stack, name, upstream, Setup()) for name in names]
            for peer in peers * rounds:
                for figure, value in (await measure(peer)).items():
                    results[figure][peer.name].append(value)

    async def named_rows() -> None:
        with ExitStack() as stack:
            setups = {ROWS[row].setup for row in rows}
            ours = {setup: await start(stack, "tokenmend", upstream, setup) for setup in setups}
            others = [await start(stack, name, upstream, Setup()) for name in names if name == "smg"]
            for _ in range(rounds):
                async for figure, name, value in one_round(rows, ours, others, engine):
                    results[figure][name].append(value)

    engine = Engine()
    upstream = await engine.start()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for suite in suites:
            if suite in _HTTP_SUITES:
                await take_turns(names, upstream, partial(_HTTP_SUITES[suite], engine=engine))
                continue
            if suite == "traffic":
                await named_rows()
                continue
            async with grpc_engine.serving(folder) as address:
                await take_turns([name for name in names if name != "nginx"], address, measures.over_grpc)
    return results


def _table(results: Results, names: list[str]) -> str:
    rows = [["Figure", *names, "Ratio to smg"], ["---"] * (len(names) + 2)]
    for figure, values in results.items():
        ratios = []
        if values["smg"] and not figure.startswith("Added"):
            ratios = [statistics.median(values["tokenmend"]) / statistics.median(values["smg"])]
        rows.append([figure, *(_median(values[name]) for name in names), _median(ratios)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _median(values: list[float]) -> str:
    if not values:
        return ""
    middle = statistics.median(values)
    return f"{middle:,.{0 if middle >= 100 else 1 if middle >= 10 else 2}f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description="tokenmend beside its peers, in one run.")
    parser.add_argument("--suites", nargs="+", choices=_SUITES, default=_SUITES)
    parser.add_argument("--peers", nargs="*", choices=["smg", "nginx"], default=["smg", "nginx"])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="of the traffic suite")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.set_threshold(1_000_000)  # a collection here would show as the peer's latency
    names = ["tokenmend", *arguments.peers]
    print(_table(uvloop.run(_run(arguments.suites, names, arguments.rows, arguments.rounds)), names))


main()
