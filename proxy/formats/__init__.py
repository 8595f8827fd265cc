"""How each model family writes reasoning and tool calls: a few shapes as code, families as values."""
