"""What the proxy costs beside nginx and smg, in one run. docs/evidence.md has the results.

The peers take turns. CPU is the scheduler's count for a peer's threads, kernel time included, and a request's
own cost is spread over its events. A ratio is that of the medians, so compare only within one run.
"""
