"""What a probe is, and the verdicts that it can reach."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from proxy.debug.doctor.endpoint import Endpoint

Verdict = Literal["pass", "fail", "weak", "skip"]
Check = Callable[["Endpoint"], Awaitable[str]]


class Finding(Exception):
    """Ends a probe that did not pass. Its text is the evidence, whole: keys are hidden before it is cut."""

    verdict: ClassVar[Verdict]

    def __init__(self, evidence: str, fix: str | None = None) -> None:
        super().__init__(evidence)
        self.fix = fix


class Fault(Finding):
    """The server did what no model's output excuses."""

    verdict = "fail"


class Weak(Finding):
    """The model did not do what it was asked, so the server was not put to the test."""

    verdict = "weak"


class Skip(Finding):
    """The probe does not apply here."""

    verdict = "skip"


@dataclass(frozen=True)
class Probe:
    name: str  # CI scripts rely on it
    expects: str
    fix: str
    check: Check  # returns the evidence of a pass


def probe(fix: str) -> Callable[[Check], Probe]:
    """The function's name is the probe's, and its docstring says what is expected."""
    return lambda check: Probe(check.__name__, inspect.getdoc(check) or "", fix, check)


def by_fixer(name: str) -> str:
    return f"Serve through tokenmend (fixer {name}), with --profile set to the model's family."


def by_rewrite(name: str) -> str:
    return f"Serve through tokenmend (rewrite {name}), with --engine set if it is not detected."


IN_THE_ENGINE = "No tokenmend setting repairs this. Check the engine's version and flags."
