"""How each arm did, beside the engine's own parser."""

from collections import defaultdict
from dataclasses import dataclass

from evaluation.replies import Reply

ENGINE = "engine"
_LABELS = {
    ENGINE: "The engine's parser",
    "defaults": "Defaults",
    "recover": "`--recover`",
    "always": "`--guided-calls always`",
}
_COLUMNS = ["Temperature", "Arm", "Right", "Gained", "Lost", "Valid calls", "Second tries", "Extra tokens"]


@dataclass(frozen=True)
class Score:
    question: str
    temperature: float
    arm: str
    reply: Reply
    right: bool
    valid: list[bool]  # for each finished call
    attempts: int
    tokens: int  # that the engine generated, in all attempts


def table(scores: list[Score]) -> str:
    groups: dict[tuple[float, str], list[Score]] = defaultdict(list)
    for score in sorted(scores, key=lambda score: (score.temperature, list(_LABELS).index(score.arm))):
        groups[score.temperature, score.arm].append(score)
    rows = [_COLUMNS, ["---"] * len(_COLUMNS)]
    rows += [_row(group, groups[temperature, ENGINE]) for (temperature, _), group in groups.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(scores: list[Score], engines: list[Score]) -> list[str]:
    by_question = {score.question: score for score in engines}
    pairs = [(score, by_question[score.question]) for score in scores]
    valid = [each for score in scores for each in score.valid]
    base_tokens = sum(base.tokens for _, base in pairs)
    extra_tokens = sum(score.tokens for score in scores) - base_tokens
    return [
        f"{scores[0].temperature:g}",
        _LABELS[scores[0].arm],
        f"{sum(score.right for score in scores)} of {len(scores)}",
        str(sum(score.right and not base.right for score, base in pairs)),
        str(sum(base.right and not score.right for score, base in pairs)),
        f"{sum(valid)} of {len(valid)}" + (f" ({sum(valid) / len(valid):.1%})" if valid else ""),
        str(sum(score.attempts > 1 for score in scores)),
        f"{extra_tokens:,}" + (f" ({extra_tokens / base_tokens:+.1%})" if base_tokens else ""),
    ]
