"""The one loop from an engine's bytes to a client's: split, decode, fix, encode. It does no I/O."""
