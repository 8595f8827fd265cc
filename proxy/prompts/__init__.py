"""For gRPC only: the template, tokenizer and image work of an engine's HTTP server."""
