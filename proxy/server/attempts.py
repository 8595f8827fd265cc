"""The policy for asking the engine again: given how an attempt ended, what is the next one, if any."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from proxy.config import Config
from proxy.engines.transport import EngineRequest
from proxy.guidance import refusal
from proxy.relay.recovery import Recovery
from proxy.request.options import Fault
from proxy.request.record import Record
from proxy.rewrites.guided_calls import SENT
from proxy.server.exchange import Outcome
from proxy.server.refit import Refit

GRAMMAR_REFUSED = "grammar_refused"


class Configs(NamedTuple):
    """The settings that a request began with. All of its attempts use them."""

    usual: Config
    unguided: Config

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config, replace(config, guided_calls="off"))


@dataclass(slots=True)
class Plan:
    """An attempt that is yet to be made."""

    cause: str
    config: Config
    body: bytes  # in the client's API; emptied once it is read, so that a stream does not keep its prompt
    cause_is_certain: bool = True  # False when the last error only suggested it
    mends: Fault | None = None  # it adds to a reply that an earlier attempt began


def next_attempt(
    outcome: Outcome, plan: Plan, sent: EngineRequest, refit: Refit, configs: Configs
) -> Plan | None:
    """`plan` and `sent` are those of the attempt that ended."""
    error, prepared, raw = outcome.error, sent.prepared, sent.fallback
    if error is None or prepared is None or raw is None or outcome.engine_began or outcome.response_opened:
        return None
    if cause := refit.learn(error, outcome.engine_status, prepared):
        return Plan(cause, plan.config, raw)
    if prepared.guidance in SENT and refusal.may_refuse_grammar(
        error, outcome.engine_status, prepared.engine_streams
    ):
        return Plan(GRAMMAR_REFUSED, configs.unguided, raw, refusal.names_grammar(error))
    return None


def next_recovery(recovery: Recovery, plan: Plan, body: bytes, record: Record) -> Plan | None:
    """After an attempt that was set aside, whatever its error. `body` is the client's."""
    record.attempts[-1].outcome = recovery.fault or record.attempts[-1].outcome
    fault = recovery.end_attempt()
    return Plan(fault, plan.config, body, mends=fault) if fault else None


def note_refusal(plan: Plan, engine_began: bool, record: Record) -> None:
    """A grammar counts as refused if the error named it, or if the engine took the request without it."""
    if plan.cause == GRAMMAR_REFUSED and (plan.cause_is_certain or engine_began):
        record.guidance = "refused"
