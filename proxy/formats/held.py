"""The buffer for text that waits for a decision."""


class Held:
    __slots__ = ("_limit", "_parts", "size")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[str] = []
        self.size = 0

    def add(self, text: str) -> bool:
        """Keeps the text. False means that the limit is passed, and the owner must stop holding."""
        self._parts.append(text)
        self.size += len(text)
        return self.size <= self._limit

    def remember(self, text: str) -> None:
        """For a copy of text that has gone out already: beyond the limit it is simply not kept."""
        if self.size <= self._limit:
            self.add(text)

    def peek(self) -> str:
        self._parts = ["".join(self._parts)]
        return self._parts[0]

    def take(self) -> str:
        text = "".join(self._parts)
        self._parts.clear()
        self.size = 0
        return text

    def take_last(self, size: int) -> str:
        """Costs time for the part that is taken, not for all that is held."""
        parts: list[str] = []
        found = 0
        while found < size:
            parts.append(self._parts.pop())
            found += len(parts[-1])
        text = "".join(reversed(parts))
        if found > size:
            self._parts.append(text[: found - size])
        self.size -= size
        return text[found - size :]

    def sibling(self) -> "Held":
        """An empty buffer with the same limit."""
        return Held(self._limit)
