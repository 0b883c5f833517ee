"""Runs on finite problems: `simulate`, `sweep`, `reproduce` and the check of a rule."""
