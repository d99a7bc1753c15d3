"""Time, memory and bandwidth on a GPU. CuPy, PyTorch and cuSPARSE all work on one stream."""

from collections.abc import Callable
from typing import Any

from gnnops._bench.cases import Entry
from gnnops._bench.timing.host import Host

_CAPTURED = 10  # calls in one graph, since launching a graph has its own cost


def _pool_watcher(cupy: Any) -> Any:
    class Watcher(cupy.cuda.MemoryHook):
        name = "gnnops bench"
        used = peak = 0

        def malloc_postprocess(self, mem_size: int, **_: Any) -> None:
            self.used += mem_size
            self.peak = max(self.peak, self.used)

        def free_postprocess(self, mem_size: int, **_: Any) -> None:
            self.used -= mem_size

    return Watcher()


class Gpu(Host):
    """It makes its device and a stream current for good, so it belongs in a process of its own."""

    timing = "events"

    def __init__(self, index: int, threads: int, with_torch: bool) -> None:
        import cupy

        super().__init__(threads, None)  # the driver maps far more address space than it uses
        self.xp, self._torch = cupy, None
        cupy.cuda.Device(index).use()
        self._stream, self._side_stream = cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)
        if with_torch:
            import torch

            self._torch = torch.cuda
            torch.cuda.set_device(index)

    def begin(self, replay: bool) -> None:
        """Only a side stream can be captured. Other work runs where users run it, since that decides what is fused."""
        self.settle()
        self._stream = self._side_stream if replay else self.xp.cuda.Stream.null
        self._stream.use()
        if torch := self._torch:
            torch.set_stream(torch.ExternalStream(self._stream.ptr) if replay else torch.default_stream())

    def seconds(self, run: Callable[[], Any], calls: int) -> float:
        start, end = self.xp.cuda.Event(), self.xp.cuda.Event()
        self.settle()
        start.record(self._stream)
        for _ in range(calls):
            run()
        end.record(self._stream)
        end.synchronize()
        return self.xp.cuda.get_elapsed_time(start, end) / 1000

    def settle(self) -> None:
        self.xp.cuda.Device().synchronize()

    def peak(self, run: Callable[[], Any]) -> int:
        """What the allocators hand out, which does not depend on what they have cached."""
        torch, before = self._torch, 0
        if torch:
            torch.reset_peak_memory_stats()
            before = torch.memory_allocated()
        watcher = _pool_watcher(self.xp)
        with watcher:
            run()
        self.settle()
        return watcher.peak + (torch.max_memory_allocated() - before if torch else 0)

    def replayed(self, entry: Entry) -> tuple[Callable[[], Any], int]:
        entry.run()  # fills CuPy's pool, which must not grow during a capture
        if self._torch:  # its capture keeps the memory of captured tensors apart
            graph = self._torch.CUDAGraph()
            with self._torch.graph(graph, stream=self._torch.current_stream(), capture_error_mode="relaxed"):
                results = _repeated(entry)
            launch: Any = graph.replay
        else:
            self._stream.begin_capture()
            try:
                results = _repeated(entry)
            finally:
                launch = self._stream.end_capture().launch
        # Work sent to another stream would be missing from the graph, and look very fast.
        for result in results:
            result[...] = float("nan")
        launch()
        entry.verify(results)
        return lambda held=results: launch(), _CAPTURED

    def release(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()
        if self._torch:
            self._torch.empty_cache()

    def bandwidth(self, size: int) -> float:
        source, target = self.xp.zeros(size, "uint8"), self.xp.empty(size, "uint8")
        return 2 * 5 * size / min(self.seconds(lambda: self.xp.copyto(target, source), 5) for _ in range(3))


class XlaGpu(Gpu):
    """XLA has a stream of its own, so the clock times calls that wait for their results."""

    timing = "clock"

    def seconds(self, run: Callable[[], Any], calls: int) -> float:
        self.settle()
        return Host.seconds(self, lambda: (run(), self._stream.synchronize()), calls)

    replayed = Host.replayed  # type: ignore[assignment]


def _repeated(entry: Entry) -> Any:
    for _ in range(_CAPTURED - 1):
        entry.run()
    return entry.run()
