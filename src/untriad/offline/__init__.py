"""Answers from a log: `evaluate` and `learn`."""
