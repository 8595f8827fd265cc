"""Prometheus metrics. They are counted once per request, never per token."""
