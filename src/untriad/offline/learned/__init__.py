"""Answers where a table will not do: features learned from the log, doubly robust values, and safe improvement."""
