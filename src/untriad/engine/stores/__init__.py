"""Stores hold a run's vectors. Each module has the same functions, through which the step does its vector work."""
