"""Work is counted and never timed, so a busy machine fails no test."""

import sys


def lines_run(function, *arguments):
    """How many lines of Python the call runs. Each round of a loop counts."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(earlier)
    return count
