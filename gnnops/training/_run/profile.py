"""Profiles a few steps, after the first has compiled the kernels."""

import contextlib
from pathlib import Path
from typing import Any

import torch

from gnnops.training._run.folder import TRACE_MARK

_STEPS, _ROWS = 5, 15


class StepProfile:
    """Call `step` after each training step. `finish` returns the operations that took the most time."""

    def __init__(self, device: torch.device, trace: Path | None) -> None:
        self._on_gpu, self._trace, self._steps = device.type == "cuda", trace, 0
        self._profiler: Any = None
        self._running = contextlib.ExitStack()

    def step(self) -> None:
        self._steps += 1
        if self._steps == 1:
            if self._on_gpu:  # marks the same range for an outside profiler such as Nsight
                self._running.enter_context(torch.cuda.profiler.profile())
            self._profiler = self._running.enter_context(torch.profiler.profile(acc_events=True))
            self._profiler.add_metadata("format", TRACE_MARK)
        elif self._steps == 1 + _STEPS:
            self.close()

    def close(self) -> None:
        self._running.close()

    def finish(self) -> list[dict[str, Any]]:
        self.close()
        if self._profiler is None:
            return []
        if self._trace is not None:
            self._profiler.export_chrome_trace(str(self._trace))
        rows = [
            {
                "name": event.key,
                "calls": event.count,
                "cpu_seconds": event.self_cpu_time_total / 1e6,
                "device_seconds": event.self_device_time_total / 1e6,
            }
            for event in self._profiler.key_averages()
        ]
        return sorted(rows, key=lambda row: -row["cpu_seconds"] - row["device_seconds"])[:_ROWS]
