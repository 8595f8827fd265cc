"""Ends the answer at the first stop string that the engine was not given."""

from proxy.events import Event, Finish, Lane, Text
from proxy.fixers.fixer import Context, Fixer, narrowed
from proxy.request.stops import StopMatcher


class StopStrings(Fixer):
    name = "reasoning"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        stops = context.turn.stops
        assert stops
        self._starts = "".join(stop[0] for stop in stops.strings)
        self.matcher = StopMatcher(stops.strings, stops.keep)

    def feed(self, event: Event, out: list[Event]) -> None:
        matcher = self.matcher
        if matcher.matched:
            if type(event) is Finish:
                out.append(Finish("stop"))
        elif type(event) is Text:
            text = matcher.push(event.text)
            if matcher.matched:
                self._count("stop_string")
            if text:
                out.append(Text(text))
        else:
            if held := matcher.flush():
                out.append(Text(held))
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if self.matcher.matched or self.matcher.holding:
            return None
        return narrowed(lane, self._starts) if lane.output is Text else lane
