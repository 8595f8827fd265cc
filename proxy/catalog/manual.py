"""Writes the table of profiles into the docs: python -m proxy.catalog.manual FILE"""

import sys
from pathlib import Path

from proxy.catalog.family import Family
from proxy.catalog.profile_file import kinds_of, when_it_reasons
from proxy.catalog.profiles import BUILT_IN

_START = "<!-- `make docs` writes this table from proxy/catalog/built_in/. -->\n"
_END = "<!-- End of the written table. -->\n"


def with_table(page: str) -> str:
    before, after = page[: page.index(_START)], page[page.index(_END) :]
    rows = ["| Profile | Models | Reasoning | Calls |", "|---|---|---|---|"]
    for name, profile in BUILT_IN.items():
        rows.append(
            f"| `{name}` | {profile.models} | {_reasoning(profile.family)} | {_calls(profile.family)} |"
        )
    return before + _START + "\n" + "\n".join(rows) + "\n\n" + after


def _reasoning(family: Family) -> str:
    if (when := when_it_reasons(family)) is None:
        return "-"
    form = _code(family.reasoning.open) if family.reasoning else "in a message of its own"
    notes = [form, when, *["prefilled"] * family.prefilled]
    if family.prefilled_after_results is not None:
        notes.append(("prefilled" if family.prefilled_after_results else "but not") + " after a tool result")
    return ", ".join(notes)


def _calls(family: Family) -> str:
    kinds = " or ".join(kinds_of(family)) or "-"
    return f"{kinds}: {_code(family.calls.openers[0])}" if family.calls else kinds


def _code(marker: str) -> str:
    text = marker.strip().replace("|", "\\|")
    return f"`` {text} ``" if "`" in text else f"`{text}`"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_table(path.read_text(encoding="utf-8")), encoding="utf-8")
