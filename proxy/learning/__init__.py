"""Learning a model's profile from what its chat template prints. docs/learning.md has the method.

The serving process imports only `job`, `rendering` and `sandbox`. The rest runs in the sandbox's process.
"""
