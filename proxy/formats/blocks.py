"""CommonMark's block structure, a line at a time. HTML blocks and link definitions count as paragraphs."""

import re
from typing import Literal, NamedTuple

# "text" starts a paragraph and "more" continues one. "other" is a line that holds no text.
Kind = Literal["text", "more", "heading", "fence", "code", "other"]

_QUOTE = 0
_CODE_INDENT = 4
_SPACES = re.compile(" *")
_FENCE = re.compile(r"`{3,}(?=[^`]*$)|~{3,}")
_HEADING = re.compile(r"#{1,6}(?: |$)")
_UNDERLINE = re.compile(r"(?:=+|-+) *$")
_BREAK = re.compile(r"([-*_]) *(?:\1 *){2,}$")
_ITEM = re.compile(r"(?:[-+*]|([0-9]{1,9})[.)])(?= |$)")


class Blocks(NamedTuple):
    """What is open after a line."""

    kind: Kind = "other"  # of that line
    containers: tuple[int, ...] = ()  # outermost first: _QUOTE, or the indent of a list item's content
    fence: str = ""
    empty_item: bool = False  # the line opened a list item and put nothing in it

    def after(self, line: str) -> "Blocks":
        line = line.expandtabs(4)
        at, depth = self._continued(line)
        if not self.fence or depth < len(self.containers):
            return self._opened(line, at, depth)
        rest = line[at:].strip(" ")
        closes = rest.startswith(self.fence) and not rest.strip(self.fence[0])
        if closes and _indent(line, at) < _CODE_INDENT:
            return Blocks("other", self.containers)
        return Blocks("code", self.containers, self.fence)

    def _continued(self, line: str) -> tuple[int, int]:
        """Where the prefixes of the open containers end, and how many of them the line has."""
        at = 0
        for depth, width in enumerate(self.containers):
            indent = _indent(line, at)
            if width == _QUOTE:
                if indent >= _CODE_INDENT or not line.startswith(">", at + indent):
                    return at, depth
                at = _after_quote(line, at + indent)
            elif at + indent == len(line):
                if self.empty_item and depth == len(self.containers) - 1:
                    return at, depth
            elif indent >= width:
                at += width
            else:
                return at, depth
        return at, len(self.containers)

    def _opened(self, line: str, at: int, depth: int) -> "Blocks":
        containers = self.containers[:depth]
        in_paragraph = self.kind in ("text", "more")
        is_lazy = depth < len(self.containers)
        new_item = False
        while (start := at + _indent(line, at)) < len(line):
            interrupts = in_paragraph and not is_lazy
            if start - at >= _CODE_INDENT:
                return Blocks("more", self.containers) if in_paragraph else Blocks("code", containers)
            if fence := _FENCE.match(line, start):
                return Blocks("fence", containers, fence[0])
            if _HEADING.match(line, start):
                return Blocks("heading", containers)
            if _BREAK.match(line, start) or (interrupts and _UNDERLINE.match(line, start)):
                return Blocks("other", containers)
            if line[start] == ">":
                containers, at = (*containers, _QUOTE), _after_quote(line, start)
                new_item = False
            elif content := _item_content(line, start, interrupts):
                containers, at = (*containers, content - at), min(content, len(line))
                new_item = True
            else:
                return Blocks("more", self.containers) if in_paragraph else Blocks("text", containers)
            in_paragraph = False
        return Blocks("other", containers, empty_item=new_item)


def _indent(line: str, at: int) -> int:
    spaces = _SPACES.match(line, at)
    return spaces.end() - at if spaces else 0


def _after_quote(line: str, at: int) -> int:
    return at + (2 if line.startswith("> ", at) else 1)


def _item_content(line: str, at: int, interrupts: bool) -> int:
    """The column of the content of the list item that starts here, or 0 if none does."""
    item = _ITEM.match(line, at)
    if item is None:
        return 0
    gap = _indent(line, item.end())
    is_empty = item.end() + gap == len(line)
    if interrupts and (is_empty or int(item[1] or 1) != 1):
        return 0
    return item.end() + (1 if is_empty or gap > _CODE_INDENT else gap)
