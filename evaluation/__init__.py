"""Right answers and valid calls on a real model, with and without tokenmend: `make eval`.

A run resumes from build/eval/models/MODEL/recording.jsonl, so delete that when the engine or the weights
change. scores.jsonl beside it has each reply and its score.
"""
