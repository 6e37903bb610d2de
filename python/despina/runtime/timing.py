"""How long a function takes. Every duration is in milliseconds."""

from __future__ import annotations

import contextlib
import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from despina import devices
from despina._native import runtime as native

FLUSH_BYTES = 256 << 20
"""More than any GPU's L2 cache holds."""

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}
_MOST_RUNS = 100_000


def as_offered(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of the timers here, or whatever a program has put in its place in `despina.testing`."""
    return getattr(sys.modules.get("despina.testing"), function.__name__, function)


def _summary(quantiles: Sequence[float] | None, return_mode: str) -> Callable[[list[float]], Any]:
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    if quantiles is None:
        return _SUMMARIES[return_mode]
    if not all(0 <= quantile <= 1 for quantile in quantiles):
        raise ValueError(f"quantiles lie between 0 and 1, unlike {list(quantiles)}")

    def interpolate(times: list[float]) -> Any:
        ordered = [*sorted(times), max(times)]
        places = [divmod(quantile * (len(times) - 1), 1) for quantile in quantiles]
        found = [ordered[int(i)] * (1 - part) + ordered[int(i) + 1] * part for i, part in places]
        return found[0] if len(found) == 1 else found

    return interpolate


def _summarize_statistics(
    times: list[float], quantiles: Sequence[float] | None, return_mode: str
) -> Any:
    return _summary(quantiles, return_mode)(times)


def _runs_in(budget: float, each: float) -> int:
    return max(1, int(budget / max(each, budget / _MOST_RUNS, 1e-6)))


def _drop_gradients(tensors: Iterable[Any] | None) -> None:
    for tensor in tensors if tensors is not None else ():
        tensor.grad = None


class _GpuClock:
    def __init__(self, device: int) -> None:
        self._device = device
        self._stream = devices.current_stream(device)
        if torch := devices.torch_on_gpu():
            # PyTorch may hold all of the GPU's free memory in its own pool.
            self._memory = torch.empty(FLUSH_BYTES, dtype=torch.int8, device=f"cuda:{device}")
            self._address = self._memory.data_ptr()
        else:
            self._memory = native.cuda.Memory(device, FLUSH_BYTES)
            self._address = self._memory.address

    def flush_cache(self) -> None:
        native.cuda.zero_on(self._device, self._stream, self._address, FLUSH_BYTES)

    def time_each(self, count: int, prepare: Callable[[], Any], fn: Callable[[], Any]) -> Any:
        event, device = native.cuda.Event, self._device
        pairs = [(event(device), event(device)) for _ in range(count)]
        for start, end in pairs:
            prepare()
            start.record(self._stream)
            fn()
            end.record(self._stream)
        native.cuda.synchronize(device)
        return [start.milliseconds_until(end) for start, end in pairs]


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Runs `fn` for about `warmup`, then times each of its runs for about `rep`.

    On a GPU the clock is the current stream's, and the L2 cache is flushed before each run; with
    none it is the host's. The result is the given quantiles, or else as `return_mode` says.
    """
    if devices.default_device() == devices.HOST or devices.forced_checker():
        return do_bench_on_host(fn, warmup, rep, grad_to_none, quantiles, return_mode)
    summarise = _summary(quantiles, return_mode)
    fn()
    clock = _GpuClock(devices.current_gpu())

    def five_runs() -> None:
        for _ in range(5):
            clock.flush_cache()
            fn()

    def prepare() -> None:
        _drop_gradients(grad_to_none)
        clock.flush_cache()

    each = clock.time_each(1, prepare, five_runs)[0] / 5
    for _ in range(_runs_in(warmup, each)):
        fn()
    return summarise(clock.time_each(_runs_in(rep, each), prepare, fn))


def do_bench_on_host(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """As `do_bench`, by the host's clock. No cache is flushed."""
    summarise = _summary(quantiles, return_mode)

    def time_for(budget: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + budget / 1000
        while not times or (time.perf_counter() < deadline and len(times) < _MOST_RUNS):
            _drop_gradients(grad_to_none)
            start = time.perf_counter()
            fn()
            times.append((time.perf_counter() - start) * 1000)
        return times

    time_for(warmup)
    return summarise(time_for(rep))


@contextlib.contextmanager
def cuda_graph_without_gc(*args: Any, **kwargs: Any) -> Iterator[Any]:
    """`torch.cuda.graph`, with no collection meanwhile: a finaliser could spoil the capture."""
    import torch

    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield stack.enter_context(torch.cuda.graph(*args, **kwargs))


def do_bench_cudagraph(
    fn: Callable[[], Any],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Times replays of a CUDA graph that holds about `rep` of runs, so that launching costs
    nothing. It needs PyTorch, whose allocator must take part in the capture."""
    summarise = _summary(quantiles, return_mode)
    devices.current_gpu()
    import torch

    def elapsed(work: Callable[[], Any]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    def run(count: int) -> None:
        for _ in range(count):
            _drop_gradients(grad_to_none)
            fn()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        fn()
        for tensor in grad_to_none if grad_to_none is not None else ():
            tensor.detach_().requires_grad_(True)
        count = _runs_in(rep, elapsed(lambda: run(5)) / 5)
        graph = torch.cuda.CUDAGraph()
        with cuda_graph_without_gc(graph):
            run(count)
        return summarise([elapsed(graph.replay) / count for _ in range(10)])
