"""Letting Ctrl-C and SIGTERM in only where the log is consistent."""

import signal
import threading
from types import FrameType, TracebackType
from typing import Any


class Interrupts:
    """Within its `with` block a signal waits, unless `allowed` is set, for the next `deliver`.

    It then goes to the handler that was there before. SIGTERM's default becomes a KeyboardInterrupt,
    so that what there is gets sealed.
    """

    def __init__(self) -> None:
        self.allowed = False
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if error is None:
            self.deliver()

    def deliver(self, frame: FrameType | None = None) -> None:
        number, self.pending = self.pending, None
        if number is None:
            return
        allowed, self.allowed = self.allowed, False
        if not callable(handler := self._handlers[number]):
            raise KeyboardInterrupt
        handler(number, frame)
        self.allowed = allowed

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.pending = number
        if self.allowed:
            self.deliver(frame)
