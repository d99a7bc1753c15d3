"""Replays a training step as a CUDA graph, which takes Python out of a small graph's epoch."""

from collections.abc import Callable
from typing import Any

import torch

_WARM_UP = 3  # steps that compile the kernels, sort the graphs' edges and create the optimiser's state


class ReplayedStep:
    """Calls `step` a few times, then captures it and replays the capture.

    The warm-up calls are real steps, and capture runs nothing, so each call is exactly one step.
    """

    def __init__(self, step: Callable[[], Any]) -> None:
        self._step, self._calls = step, 0
        self._stream = torch.cuda.Stream()  # capture cannot use the default stream
        self._graph = torch.cuda.CUDAGraph()
        self._result: Any = None

    def __call__(self) -> Any:
        self._calls += 1
        if self._calls <= _WARM_UP:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._step()
            torch.cuda.current_stream().wait_stream(self._stream)
            return result
        if self._calls == _WARM_UP + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self._step()
        self._graph.replay()
        return self._result
