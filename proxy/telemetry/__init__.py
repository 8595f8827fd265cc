"""Logs, each request's line, and metrics. None of them holds a prompt, output or key."""
