"""Client APIs. Each turns its requests into Chat-shaped ones, and encodes repaired events as its reply."""
