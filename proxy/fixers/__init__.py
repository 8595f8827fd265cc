"""Stateful repairs of a reply, events in and events out. `chain` lists them in order."""
