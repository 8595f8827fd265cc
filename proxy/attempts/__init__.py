"""When the engine is asked again, and with what change. `rules` has the table."""
