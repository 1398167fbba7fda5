"""Forks and interrupts, at moments that a test chooses."""

import itertools
import os
import signal
import sys
import threading
from contextlib import contextmanager


def in_a_child(check):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def in_a_thread(check):
    """False if it hangs."""
    results = []
    thread = threading.Thread(target=lambda: results.append(check()), daemon=True)
    thread.start()
    thread.join(30)
    return any(results)


@contextmanager
def raising_on_signal(error):
    """Gives the function that sends the signal."""

    def handler(*_):
        raise error

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        yield lambda: signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)


def interruptions(action, files=("autotune", "cachetools", "contextlib")):
    """Calls the action again and again, each time with a KeyboardInterrupt at the next place in these files where
    Python looks for signals: as a function begins, and as one of C returns. Yields the error, with its frames."""

    def profile(frame, event, _):
        nonlocal left
        # A generator that is resumed gets a profiler's error outside of its `try`, unlike a signal's.
        begins = event == "call" and not frame.f_code.co_flags & 0x20
        if (begins or event == "c_return") and any(name in frame.f_code.co_filename for name in files):
            left -= 1
            if left == -1:
                raise KeyboardInterrupt

    for place in itertools.count():
        left = place
        try:
            sys.setprofile(profile)
            action()
            sys.setprofile(None)
        except KeyboardInterrupt as error:
            yield error
        else:
            assert left >= 0, f"the interrupt at place {place} was lost"
            assert place, "nothing was interrupted"
            return
