"""Policies as users give them, and those that follow action values."""
