"""Long work: hearing of its progress, and making Ctrl-C count wherever it lands."""

import _thread
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[float, float], None]  # hears of the work done and the work in all, and may raise to end it


@contextmanager
def no_lost_interrupts() -> Iterator[None]:
    """Repeat a Ctrl-C that Python discards, as it does inside finalisers and in LLVM's callbacks while compiling."""
    previous = sys.unraisablehook
    repeats: list[threading.Timer] = []

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        if issubclass(lost.exc_type, KeyboardInterrupt):
            # Raised from within this hook, it would be discarded again.
            repeats.append(threading.Timer(0.01, _thread.interrupt_main))
            repeats[-1].start()
        else:
            previous(lost)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = previous
        # The callback that was cut short can make Numba fail first. Waiting lets the interrupt replace that error.
        for timer in repeats:
            timer.join()


def stage(progress: Progress | None, index: float, count: float, length: float = 1) -> Progress:
    """The progress of one stage, which begins after `index` of `count` equal parts and takes `length` of them."""
    return lambda done, total: progress(index + length * done / total, count) if progress else None
