"""`tokenmend doctor`"""

import argparse
import asyncio
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from itertools import count

from proxy.capture.answers import Columns, printable, show, show_json
from proxy.cli.arguments import REPAIR_FLAGS, add_settings, given_settings, http_url, read_key
from proxy.config import KEY_VARIABLE, Config
from proxy.config.sources import offline_config
from proxy.telemetry import logs
from proxy.tools.doctor import report
from proxy.tools.doctor.checkup import GROUPS, Checkup, Result, chosen_probes, chosen_target, examine
from proxy.tools.doctor.probe import Options, Probe, UnusableError
from proxy.wire.operator_input import SettingsError

_PROXY_FLAGS = ("engine", "model_dir", *REPAIR_FLAGS, "disable_rewrite", "guided_calls")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s URL [options]"
    parser.epilog = "The exit code is 0 with no failure, 1 with one, and 2 when the probes could not run."
    add = parser.add_argument
    add("url", metavar="URL", help="The base URL of an engine or a proxy. A trailing /v1 is ignored.")
    add("--compare", action="store_true", help="Probe the engine bare, then through a proxy in this process.")
    add("--json", action="store_true", help="Print the report as JSON.")
    add("--model", metavar="NAME", help="The model to ask for. Default: the first that is listed.")
    add("--api-key-env", metavar="NAME", help=f"The variable that holds the key. Default: {KEY_VARIABLE}.")
    for flag, verb in (("--only", "Run only"), ("--skip", "Leave out")):
        add(flag, action="append", metavar="NAME", help=f"{verb} these probes or groups, split by commas.")
    for flag, kind, default, about in (
        ("--max-tokens", int, 2048, "The limit on each reply."),
        ("--concurrency", int, 4, "Requests at a time."),
        ("--timeout-secs", float, 300, "The longest wait for a reply."),
    ):
        add(flag, type=_positive(kind), default=default, metavar="N", help=f"{about} Default: {default}.")
    add_settings(parser, "For the proxy of --compare, as for serve", _PROXY_FLAGS)


def run(arguments: argparse.Namespace) -> int:
    url = http_url(arguments.url, "doctor")
    settings = given_settings(arguments, _PROXY_FLAGS)
    if settings and not arguments.compare:
        raise SettingsError(f"--{next(iter(settings)).replace('_', '-')} needs --compare")
    config = offline_config({**settings, "upstream": url, "listen": "127.0.0.1:0"})
    logs.configure(config)
    key = read_key(arguments.api_key_env)
    options = Options(
        arguments.model, key, arguments.max_tokens, arguments.concurrency, arguments.timeout_secs
    )
    try:
        checkups = asyncio.run(_examine(config, arguments.compare, _probes(arguments), options))
    except UnusableError as error:
        raise SettingsError(printable(options.without_key(f"cannot probe {url}: {error}"))) from None
    target = asyncio.run(chosen_target(config, options))
    if arguments.json:
        show_json(report.as_json(url, checkups, target))
    else:
        show(report.as_table(url, checkups, Columns.for_stdout(), target))
    return 1 if checkups[-1].counts["fail"] else 0


async def _examine(config: Config, compare: bool, probes: Sequence[Probe], options: Options) -> list[Checkup]:
    async with AsyncExitStack() as stack:
        urls = {"": config.upstream}
        if compare:
            from proxy.server.run import running

            urls = {"bare ": config.upstream, "proxied ": await stack.enter_async_context(running(config))}
        return [
            await examine(url, probes, options, _progress(side, len(probes))) for side, url in urls.items()
        ]


def _progress(side: str, total: int) -> Callable[[Result], None]:
    """On a terminal, one line that is rewritten and at last erased."""
    numbers, rewriting = count(1), sys.stderr.isatty()

    def tell(line: str) -> None:
        print(f"\r\x1b[K{line}" if rewriting else f"{line}\n", end="", file=sys.stderr, flush=True)

    def on_result(result: Result) -> None:
        number = next(numbers)
        line = f"{side}[{number}/{total}] {result.probe.name}: {result.verdict}"
        tell("" if rewriting and number == total else line)

    if rewriting:
        tell(f"{side}[0/{total}] waiting for the first reply\r")
    return on_result


def _probes(arguments: argparse.Namespace) -> list[Probe]:
    def named(flag: str) -> list[Probe]:
        names = [name.strip() for given in getattr(arguments, flag) or () for name in given.split(",")]
        try:
            return chosen_probes(names)
        except ValueError as error:
            raise SettingsError(f"--{flag}: {error}") from None

    skipped = named("skip")
    probes = [probe for probe in named("only") or chosen_probes([*GROUPS]) if probe not in skipped]
    if not probes:
        raise SettingsError("--skip leaves no probe to run")
    return probes


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("must be above 0")
        return value

    return number
