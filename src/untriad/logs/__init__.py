"""Logs of decisions, checked once at the door."""

from untriad.logs.columns import read_columns
from untriad.logs.log import Chunk, Log
from untriad.logs.reading import read_log

__all__ = ["Chunk", "Log", "read_columns", "read_log"]
