"""What is known of one request: its turn, its record and the options that apply to it."""
