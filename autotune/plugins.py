"""Other packages' families, found by entry point.

They are imported only once something may need them: an unknown operator or family, or a tune. An application that runs
none of them pays nothing, and a plug-in that is broken costs a warning.
"""

import threading
from types import ModuleType

from autotune.errors import pass_interrupt, warn

GROUP = "autotune.families"

_done = threading.Event()
_thread = threading.local()


def load_plugins() -> None:
    """No lock is held: threads that come together wait for each other in the imports."""
    if _done.is_set():
        return
    if hasattr(_thread, "waiting"):  # a plug-in asks for an operator, which one of the others may define
        _load_waiting()
        return
    from importlib.metadata import entry_points

    try:
        _thread.waiting = sorted(entry_points(group=GROUP), key=lambda entry: entry.name)
    except (OSError, TypeError, ValueError) as error:
        warn(f"plug-ins are left out, since an installed package's entry points cannot be read ({error})")
        _thread.waiting = []
    try:
        _load_waiting()
        _done.set()
    finally:
        del _thread.waiting


def _load_waiting() -> None:
    while _thread.waiting:
        entry = _thread.waiting.pop(0)
        try:
            if not isinstance(entry.load(), ModuleType):
                warn(f"the plug-in {entry.name!r} names {entry.value}; name only the module that adds its families")
        except (Exception, SystemExit) as error:
            pass_interrupt(error)
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            warn(f"the plug-in {entry.name!r} ({entry.value}) did not load ({cause}); repair or uninstall its package")
