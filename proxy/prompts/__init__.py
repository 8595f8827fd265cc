"""For gRPC, the template, tokenizer and image work of an engine's HTTP server. `learning` serves both."""
