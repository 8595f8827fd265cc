"""The transport for an engine's OpenAI-compatible HTTP server."""
