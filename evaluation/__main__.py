"""make eval [UPSTREAM=http://127.0.0.1:30000] [ARGS='--questions 50 --temperatures 0']"""

import argparse
import asyncio
import json
import os
import re
import shlex
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector

from evaluation import proxies
from evaluation.asking import Asker, NoAnswerError
from evaluation.bfcl import Bfcl, Question
from evaluation.recording import Recording
from evaluation.scores import Score, table


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="evaluation", description="BFCL questions, with and without repair."
    )
    add = parser.add_argument
    add("--upstream", default=os.environ.get("ENGINE_URL"), help="the engine's HTTP address")
    add("--questions", type=int, default=300)
    add("--seed", type=int, default=0, help="chooses the questions")
    add("--temperatures", type=float, nargs="+", default=[0.0, 1.0])
    add("--arms", nargs="+", choices=proxies.ARMS, default=list(proxies.ARMS), help="`defaults` always runs")
    add("--always-at", type=float, nargs="+", default=[0.0], help="the temperatures of the `always` arm")
    add("--max-tokens", type=int, default=256)
    add("--concurrency", type=int, default=64)
    add("--engine-parser", help="the SGLang parser to compare with, if the engine runs none")
    add("--proxy-flags", type=shlex.split, default=[], help="for all arms, as in --proxy-flags='--profile x'")
    add("--folder", type=Path, default=Path("build/eval"), help="holds BFCL, the recordings and the scores")
    arguments = parser.parse_args()
    if not (arguments.upstream or "").startswith(("http://", "https://")):
        parser.error("--upstream must be the engine's HTTP address, such as http://127.0.0.1:30000")
    if arguments.concurrency < 1:
        parser.error("--concurrency must be at least 1")
    return arguments


async def _served_model(upstream: str, session: ClientSession) -> str:
    try:
        async with session.get(f"{upstream}/v1/models", raise_for_status=True) as response:
            return str((await response.json())["data"][0]["id"])
    except ClientError as error:
        raise SystemExit(f"The engine does not list its models: {error}") from None


async def _ask_all(
    asker: Asker, questions: list[Question], temperatures: list[float], concurrency: int
) -> tuple[list[Score], int]:
    """The scores, and how many requests failed."""
    scores: list[Score] = []
    failures = 0
    waiting = enumerate(questions, 1)

    async def work() -> None:
        nonlocal failures
        # One question's requests go back to back, while its prompt is in the engine's prefix cache.
        for number, question in waiting:
            for temperature in temperatures:
                try:
                    scores.extend(await asker.ask(question, temperature))
                except (NoAnswerError, ClientError) as error:
                    failures += 1
                    print(error, file=sys.stderr)
            print(f"Question {number} of {len(questions)} is done", file=sys.stderr)

    await asyncio.gather(*(work() for _ in range(concurrency)))
    return scores, failures


async def _run(arguments: argparse.Namespace) -> int:
    bfcl = Bfcl(arguments.folder / "bfcl")
    questions = bfcl.questions(arguments.questions, arguments.seed)
    upstream = arguments.upstream.rstrip("/").removesuffix("/v1")
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        # An engine closes idle connections, and a slow one takes minutes to answer.
        connector = TCPConnector(limit=0, force_close=True)
        session = await enter(ClientSession(connector=connector, timeout=ClientTimeout(connect=30)))
        model = await _served_model(upstream, session)
        folder = arguments.folder / "models" / re.sub(r"[^\w.-]", "_", model)
        folder.mkdir(parents=True, exist_ok=True)
        recording = Recording(folder / "recording.jsonl", upstream, session)
        recorded = await enter(recording.serving())
        urls = {
            arm: await enter(
                proxies.started([*flags, *arguments.proxy_flags], recorded, folder / f"{arm}.log", session)
            )
            for arm, flags in proxies.ARMS.items()
            if arm in ("defaults", *arguments.arms)
        }
        asker = Asker(
            bfcl,
            recording,
            session,
            upstream,
            urls,
            always_at=arguments.always_at,
            model=model,
            max_tokens=arguments.max_tokens,
            engine_parser=arguments.engine_parser,
        )
        scores, failures = await _ask_all(asker, questions, arguments.temperatures, arguments.concurrency)
    (folder / "scores.jsonl").write_text(
        "".join(json.dumps({"version": 1, **asdict(s)}) + "\n" for s in scores)
    )
    print(table(scores))
    print(f"\nEach reply and its score: {folder / 'scores.jsonl'}")
    if failures:
        print(f"{failures} questions got no answer, and are left out. Run again to retry them.")
    return 1 if failures else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # which ends the proxies too
    sys.exit(asyncio.run(_run(_arguments())))
