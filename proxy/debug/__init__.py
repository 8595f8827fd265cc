"""Tools that show what the proxy does."""
