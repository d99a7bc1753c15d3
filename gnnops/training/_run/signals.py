"""Turns Ctrl-C, SIGTERM and a closed terminal into a request that the loop answers between two steps."""

import signal
import threading
import time
from types import FrameType
from typing import Any, NoReturn

_ECHO_SECONDS = 1.0  # torchrun passes on a Ctrl-C that the terminal has already delivered
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class StopRequest:
    """While entered, `signal` holds the first signal received. A later Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.signal = 0
        self._received_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *error: Any) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if not self.signal:
            self.signal, self._received_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

    def stop(self) -> NoReturn:
        """Ends as the signal would have; as for SIGTERM if only another process received one."""
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + (self.signal or signal.SIGTERM))
