"""Writes the table of repairs into the docs: python -m proxy.fixers.manual FILE"""

import sys
from pathlib import Path

from proxy.request.repairs import ANY_FIXER, KINDS

_START = "<!-- `make docs` writes this table from proxy/request/repairs.py. -->\n"
_END = "<!-- End of the written table. -->\n"


def with_table(page: str) -> str:
    before, after = page[: page.index(_START)], page[page.index(_END) :]
    rows = ["| Fixer | Kind | Fault, and what the client gets |", "|---|---|---|"]
    for fixer, kinds in KINDS.items():
        label = fixer if fixer == ANY_FIXER else f"`{fixer}`"
        rows += [f"| {label} | `{kind}` | {meaning} |" for kind, meaning in kinds.items()]
    return before + _START + "\n" + "\n".join(rows) + "\n\n" + after


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_table(path.read_text(encoding="utf-8")), encoding="utf-8")
