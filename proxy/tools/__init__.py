"""The tools that start a server of their own: the doctor and the demo."""
