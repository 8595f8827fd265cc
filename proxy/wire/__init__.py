"""What crosses a socket, as values: events, frames, SSE, JSON, errors and typed fields."""
