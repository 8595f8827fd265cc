"""The markers around calls, from the text before the first, between two, and after the last.

before  = SECTION_OPEN CALL_OPEN
between = CALL_CLOSE SEPARATOR CALL_OPEN
after   = CALL_CLOSE SECTION_CLOSE
"""

import re
from collections.abc import Iterator

from proxy.prompts.learning.text import first_tag, shared_end, shared_start, split_markers
from proxy.wire.jsonio import JsonObject

_CONTROL_TOKEN = re.compile(r"<[|｜]|[|｜]>|\[[A-Z_]+\]")


def framings(before: str, between: str | None, after: str) -> Iterator[JsonObject]:
    """Each likely reading, as a profile's keys. `between` is None if the template prints only one call."""
    before, after = before.lstrip(), after.rstrip()
    if not before:
        return
    if between is None:
        between = after + before
    call_open = shared_end(before, between).lstrip()
    gap = between.removesuffix(call_open)
    call_close = shared_start(gap, after).rstrip()
    separator = gap.removeprefix(call_close)
    section_open, section_close = (
        before.removesuffix(call_open).strip(),
        after.removeprefix(call_close).strip(),
    )
    call_close = call_close.strip()
    if not call_open.strip():  # one pair of markers holds all the calls
        yield _keys("", before, after.strip(), "", separator if separator.isspace() else "")
        return
    outer, closers = first_tag(call_open), split_markers(call_close)
    inner = call_open.removeprefix(outer).lstrip()
    if outer and inner.startswith("<") and len(closers) > 1 and not (section_open or separator.strip()):
        # Each call has a section of its own. Read as two markers, any whitespace may lie between them.
        inner_close = call_close.removesuffix(closers[-1]).strip()
        if not section_close:
            yield _keys(outer, inner, inner_close, closers[-1], separator)
    yield _keys(section_open, call_open, call_close, section_close, separator)


def _keys(
    section_open: str, call_open: str, call_close: str, section_close: str, separator: str
) -> JsonObject:
    # Readers take only whitespace between calls, so any other separator is part of a second opener.
    openers = [call_open, separator.lstrip() + call_open] if separator.strip() else [call_open]
    keys = {
        "section-open": section_open,
        "call-open": openers,
        "call-close": call_close,
        "section-close": section_close,
        "separator": separator,
    }
    return {key: value for key, value in keys.items() if value} | {
        "control-tokens": bool(_CONTROL_TOKEN.search(section_open or call_open))
    }
