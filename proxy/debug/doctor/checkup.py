"""Runs the probes against one endpoint."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import aiohttp

from proxy.debug.doctor.calls import CALLS
from proxy.debug.doctor.constraints import CONSTRAINTS
from proxy.debug.doctor.endpoint import Endpoint, Options
from proxy.debug.doctor.probe import Finding, Probe, Verdict
from proxy.debug.doctor.replies import REPLIES, STREAMS
from proxy.debug.doctor.thinking import THINKING

GROUPS: dict[str, tuple[Probe, ...]] = {
    "replies": REPLIES,
    "streams": STREAMS,
    "thinking": THINKING,
    "calls": CALLS,
    "constraints": CONSTRAINTS,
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
    """Those with one of these names, or in one of these groups."""
    return [probe for group, probes in GROUPS.items() for probe in probes if {group, probe.name} & {*names}]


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
