import gc
import os

# Workers already fill every core, and the matrices are small: BLAS threads would only spin.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

# Compiling a kernel makes millions of short-lived objects, and by default every 700 start a collection.
gc.set_threshold(100_000)
