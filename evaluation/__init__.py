"""Right answers and valid calls on a real model, with and without tokenmend: `make eval`."""
