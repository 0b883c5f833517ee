import ctypes
import signal
import time

import pytest

from untriad._base.interrupts import no_lost_interrupts


@pytest.mark.parametrize("then_fails", [False, True])
def test_ctrl_c_inside_a_callback_from_c_still_stops_the_work(then_fails):
    def work():
        ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
        if then_fails:
            raise RuntimeError
        for _ in range(1000):
            time.sleep(0.01)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), no_lost_interrupts():
            work()
    finally:
        signal.signal(signal.SIGINT, previous)
