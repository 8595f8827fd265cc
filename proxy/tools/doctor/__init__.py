"""Probes for an OpenAI-compatible endpoint."""
