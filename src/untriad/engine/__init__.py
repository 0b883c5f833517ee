"""Compiled kernels. They take arrays that were validated at the door, and know no algorithm by name."""
