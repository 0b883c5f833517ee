"""The CPU back end: compiling with Numba, and vector instructions."""
