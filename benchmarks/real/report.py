"""Tables of recordings' times. A ratio is Triton's time over Despina's: above 1 is a win."""

import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from benchmarks.report import failure_of

Result = dict[str, Any]
#: A shorter kernel's time is mostly that of starting and ending it.
LONG_MICROSECONDS = 10


class Times(NamedTuple):
    """In microseconds, at the configuration that is Triton's best."""

    triton: float
    despina: float
    count: int = 1

    @property
    def ratio(self) -> float:
        return self.triton / self.despina


def best_position(result: Result) -> int | None:
    times = {at: each["us"] for at, each in enumerate(result.get("triton", [])) if "us" in each}
    return min(times, key=times.__getitem__, default=None)


def times_of(result: Result) -> Times | None:
    position = best_position(result)
    if position is None or failure_of(result["despina"][position]):
        return None
    theirs, ours = result["triton"][position], result["despina"][position]
    return Times(theirs["us"], ours["us"], result["count"])


def failures_of(result: Result) -> list[str]:
    """Despina's, in configurations that Triton runs."""
    if "failure" in result:
        return [str(failure_of(result))]
    pairs = zip(result["triton"], result["despina"], strict=True)
    return [why for theirs, ours in pairs if "us" in theirs and (why := failure_of(ours))]


def total(kernels: list[Times]) -> Times:
    return Times(
        sum(each.triton * each.count for each in kernels),
        sum(each.despina * each.count for each in kernels),
        sum(each.count for each in kernels),
    )


def row(name: str, times: Times) -> str:
    return f"{name[:78]:80}{times.despina:10.1f}{times.triton:10.1f}{times.ratio:7.2f}"


def group_lines(group: str, workloads: dict[str, list[Times]]) -> list[str]:
    totals = {name: total(kernels) for name, kernels in workloads.items()}
    kernels = [times for each in workloads.values() for times in each]
    by_workload = statistics.geometric_mean(times.ratio for times in totals.values())
    by_kernel = statistics.geometric_mean(times.ratio for times in kernels)
    return [
        *(row(f"{group}/{name}", times) for name, times in totals.items()),
        f"{group}: geometric mean {by_workload:.3f} over the totals of {len(totals)} workloads, "
        f"{by_kernel:.3f} over {len(kernels)} launches\n",
    ]


def summary(results: dict[str, Result]) -> str:
    measured = {name: times for name in sorted(results) if (times := times_of(results[name]))}
    groups: dict[str, dict[str, list[Times]]] = defaultdict(lambda: defaultdict(list))
    for name, times in measured.items():
        group, workload, _ = name.split("/")
        groups[group][workload].append(times)
    lines = [f"{'':80}{'Despina':>10}{'Triton':>10}{'ratio':>7}"]
    for group, workloads in groups.items():
        lines += group_lines(group, workloads)
    long = {name: times for name, times in measured.items() if times.despina > LONG_MICROSECONDS}
    losses = sorted((times.ratio, name) for name, times in long.items() if times.ratio < 0.95)
    lines.append(f"Of {len(long)} over {LONG_MICROSECONDS} us, {len(losses)} are below 0.95:")
    lines += [row(name, long[name]) for _, name in losses]
    lines.append(f"{len(results) - len(measured)} of {len(results)} were not measured")
    lines += [f"{name}: {why}" for name, result in results.items() for why in failures_of(result)]
    return "\n".join(lines)
