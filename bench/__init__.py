"""What the proxy costs beside nginx and smg, in one run. docs/performance.md gives the method."""
