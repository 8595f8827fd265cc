"""Stateful repairs of a reply, events in and events out. `order` lists them in order."""
