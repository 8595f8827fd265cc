"""Traces of requests with their content: the capture format, replay and the inspector."""
