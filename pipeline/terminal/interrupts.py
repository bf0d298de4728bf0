"""Ctrl-C and SIGTERM end a command at once, even in the middle of a network's pass."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from cache.files import remove_unfinished

STOPPED = "\nStopped. Finished work is kept, and the same command carries on."
_last_steps: list[Callable[[], None]] = []


def when_stopped(step: Callable[[], None]) -> Callable[[], None]:
    """`atexit.register` for a command that a signal ends."""
    _last_steps.append(step)
    return step


def run_until_stopped(command: Callable[[], object]) -> None:
    """Python's own handlers wait for the main thread, so a thread of ours is woken through a socket.

    Nothing needs unwinding: every file is whole or absent, and the decoders end when their pipes close.
    """
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    signal.set_wakeup_fd(theirs.fileno())
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    threading.Thread(target=_stop_when_told, args=(ours, theirs), daemon=True).start()
    command()


def _stop_when_told(ours: socket.socket, kept_open: socket.socket) -> None:
    while (number := ours.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    try:
        remove_unfinished()
        with suppress(OSError):
            show_cursor = "\x1b[?25h" if os.isatty(2) else ""  # a progress bar hides it
            os.write(2, f"{show_cursor}{STOPPED}\n".encode())
        for step in _last_steps:
            step()
    finally:
        os._exit(128 + number)
