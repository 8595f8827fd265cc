"""The engine's side: its dialect, how to discover it, and the transports that reach it."""
