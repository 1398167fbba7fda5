"""Locks that neither a fork nor an interrupt leaves held, and work that a fork waits for."""

# Its fork hook and logging's hold locks that compiling and importing need. The last hook to be registered runs first.
import concurrent.futures.thread  # noqa: F401
import functools
import os
import threading
import time
import weakref
from _thread import RLock
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

FORK_PATIENCE = 10.0  # seconds; the other thread may itself be waiting for the one that forks

P = ParamSpec("P")
R = TypeVar("R")

_locks: set[weakref.ref[Any]] = set()
_work_locks: set[weakref.ref[Any]] = set()
_this_thread = threading.local()


def ForkSafeLock() -> RLock:
    """Reentrant, and free in a forked child. It is taken and released in C, where no signal's handler can raise."""
    _locks.add(weakref.ref(lock := RLock(), _locks.discard))
    return lock


_forking = ForkSafeLock()


def delays_forks(function: Callable[P, R]) -> Callable[P, R]:
    """Other threads' forks wait for the function, since it imports, opens SQLite or starts the compiler. A child would
    find the locks of the first two held for ever, and would keep the compiler's pipes open."""

    @functools.wraps(function)
    def delaying(*args: P.args, **kwargs: P.kwargs) -> R:
        with work_lock():
            return function(*args, **kwargs)

    return delaying


def work_lock() -> RLock:
    """This thread's, for which a fork waits. Take it before any lock that several sessions share."""
    if not hasattr(_this_thread, "lock"):
        with _forking:
            _work_locks.add(weakref.ref(lock := ForkSafeLock(), _work_locks.discard))
            _this_thread.lock = lock
    return _this_thread.lock


def _living(references: set[weakref.ref[Any]]) -> list[Any]:
    return [lock for reference in references.copy() if (lock := reference())]


def _before_fork() -> None:
    deadline, _this_thread.awaited = time.monotonic() + FORK_PATIENCE, []

    def wait_for(lock: RLock) -> None:
        if lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            _this_thread.awaited.append(lock)

    wait_for(_forking)
    for lock in _living(_work_locks):
        wait_for(lock)


def _after_fork() -> None:
    for lock in vars(_this_thread).pop("awaited", ()):
        lock.release()


def _in_child() -> None:
    _after_fork()
    for lock in _living(_locks):
        if not lock._is_owned():
            lock._at_fork_reinit()


def in_forked_child(function: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
