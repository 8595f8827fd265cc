"""JSON Schema: the types that it allows, its limits, and validation."""
