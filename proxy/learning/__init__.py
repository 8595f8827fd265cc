"""Learning a model's profile from what its chat template prints.

The serving process imports only `job`, `probes` and `sandbox`. The rest runs in the sandbox's process.

A profile reads a template back if the real fixers recover the reasoning, text and exact arguments of each
turn that it prints. A built-in profile is preferred, since it also knows how its models stray.

Not derived: message framing, Python calls outside a list, tagged values that are all JSON, an opener that
ends the prompt, calls that the template never prints, and an effort that is not named `reasoning_effort`.
"""
