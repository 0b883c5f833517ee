"""Compiled kernels. They take arrays that were checked on their way in, and know no algorithm by name."""
