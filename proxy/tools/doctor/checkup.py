"""Runs the probes against one endpoint, and says which profile `serve` would choose for it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import aiohttp

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.engines.http.transport import HttpTransport
from proxy.tools.doctor.agents import AGENTS
from proxy.tools.doctor.calls import CALLS
from proxy.tools.doctor.constraints import CONSTRAINTS
from proxy.tools.doctor.probe import Endpoint, Finding, Options, Probe, Verdict
from proxy.tools.doctor.replies import REPLIES, STREAMS, THINKING
from proxy.wire.errors import ApiError
from proxy.wire.operator_input import one_of

GROUPS = {
    "replies": REPLIES,
    "streams": STREAMS,
    "thinking": THINKING,
    "calls": CALLS,
    "constraints": CONSTRAINTS,
    "agents": AGENTS,
}
GROUP_OF = {probe.name: group for group, probes in GROUPS.items() for probe in probes}

_LONGEST_EVIDENCE = 240


@dataclass(frozen=True)
class Result:
    probe: Probe
    verdict: Verdict
    evidence: str
    fix: str | None = None


@dataclass(frozen=True)
class Checkup:
    model: str
    results: list[Result]

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(result.verdict for result in self.results)


def chosen_probes(names: Sequence[str]) -> list[Probe]:
    """Those with one of these names, or in one of these groups. Raises ValueError."""
    chosen = {one_of(name, (*GROUPS, *GROUP_OF)) for name in names}
    return [probe for group, probes in GROUPS.items() for probe in probes if {group, probe.name} & chosen]


async def examine(
    url: str, probes: Sequence[Probe], options: Options, on_result: Callable[[Result], None]
) -> Checkup:
    """Raises UnusableError."""

    async def run(probe: Probe) -> Result:
        try:
            result = Result(probe, "pass", _fit(await probe.check(endpoint), options))
        except Finding as finding:
            fix = finding.fix or (probe.fix if finding.verdict == "fail" else None)
            result = Result(probe, finding.verdict, _fit(str(finding), options), fix)
        on_result(result)
        return result

    # A connection for each request: one that the server closed while it was idle would look like a fault.
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        endpoint = Endpoint(url, options, http)
        await endpoint.meet()
        return Checkup(_fit(endpoint.model or "", options), await asyncio.gather(*map(run, probes)))


def _fit(evidence: str, options: Options) -> str:
    text, half = options.without_key(evidence), _LONGEST_EVIDENCE // 2
    return text if len(text) <= _LONGEST_EVIDENCE else f"{text[:half]} … {text[-half:]}"


async def chosen_target(config: Config, options: Options) -> Target | None:
    """None if the endpoint cannot be discovered. The probes then say what is wrong with it."""
    transport = HttpTransport(replace(config, engine_parsers="off"))  # so that nothing is generated
    try:
        target = (await transport.discover(options.key and f"Bearer {options.key}")).for_model(options.model)
    except ApiError:
        return None
    finally:
        await transport.close()
    return replace(
        target,
        reasons={"profile": options.without_key(target.reasons["profile"])},
        warnings=tuple(
            options.without_key(each) for each in target.warnings if "--engine-parsers" not in each
        ),
    )
