"""Policies as users give them. They need both logs and models: import `Policy` and `read_policy` from here."""

from untriad.policies.base import Policy
from untriad.policies.reading import read_policy

__all__ = ["Policy", "read_policy"]
