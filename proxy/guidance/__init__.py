"""Schema-valid calls: a grammar that holds the engine to each tool's schema, and a check of what it wrote."""
