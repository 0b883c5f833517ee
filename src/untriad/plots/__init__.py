"""Figures from plain arrays. They need no display, and leave Matplotlib's global state alone."""
