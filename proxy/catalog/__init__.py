"""What is known of models and engines: profiles, their detection, dialects and the target."""
