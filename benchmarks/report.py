"""Turns results into tables. Every ratio is the other's time over Despina's: above 1 is a win."""

import statistics
from typing import Any

Result = dict[str, Any]

SPEED_HEADING = (
    f"{'':38}{'Despina':>9}{'Triton':>9}{'ratio':>7}{'rate':>14}{'tuned':>7}{'library':>8}"
    "  registers (Triton's)"
)


def failure_of(details: Result) -> str | None:
    if "failure" in details:
        return " ".join(details["failure"].split())[:200]
    if details.get("error", 0) > 1:
        return f"WRONG, by {details['error']:.3g} times the tolerance"
    return None


def best_time(attempts: list[Result]) -> float | None:
    return min((each["us"] for each in attempts if not failure_of(each)), default=None)


def speed_ratios(result: Result) -> dict[str, float]:
    """Against Triton at the same configuration, then with each at its best, then the library."""
    ours = result.get("despina", [])
    pairs = {"same": (result.get("triton", [])[:1], ours[:1])}
    if len(ours) > 1:
        pairs["tuned"] = (result["triton"], ours)
    pairs["library"] = (result.get("library", []), ours)
    times = {kind: (best_time(theirs), best_time(own)) for kind, (theirs, own) in pairs.items()}
    return {kind: theirs / own for kind, (theirs, own) in times.items() if theirs and own}


def speed_failures(result: Result) -> list[str]:
    if "failure" in result:
        return [f"{failure_of(result)}"]
    return [
        f"{who}, configuration {position}: {failure}"
        for who in ("despina", "triton", "library")
        for position, details in enumerate(result.get(who, []))
        if (failure := failure_of(details))
    ]


def speed_row(name: str, result: Result) -> str:
    ratios = speed_ratios(result)
    row = f"{name:38}"
    if "same" in ratios:
        ours, theirs = result["despina"][0], result["triton"][0]
        work, unit = (result["flops"], "TFLOP/s") if result["flops"] else (result["bytes"], "TB/s")
        row += f"{ours['us']:9.1f}{theirs['us']:9.1f}{ratios['same']:7.2f}"
        rate = work / ours["us"] / 1e6
        row += f"{rate:6.{0 if result['flops'] else 2}f} {unit:7}"
        row += f"{ratios['tuned']:7.2f}" if "tuned" in ratios else " " * 7
        row += f"{ratios['library']:8.2f}" if "library" in ratios else " " * 8
        row += f"  {ours['registers']} ({theirs['registers']})"
        row += f", {ours['spills']} spilled" if ours["spills"] else ""
    return "\n    ".join([row, *speed_failures(result)])


def summary(label: str, ratios: dict[str, float], total: int) -> str:
    if not ratios:
        return f"{label}: none of {total} measured"
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    return (
        f"{label}: geometric mean {mean:.3f} over {len(ratios)} of {total}, "
        f"least {ratios[worst]:.2f} ({worst})"
    )


def speed_summary(results: dict[str, Result]) -> str:
    ratios = {name: speed_ratios(result) for name, result in results.items()}
    lines = []
    for family in (*dict.fromkeys(result["family"] for result in results.values()), "all"):
        names = [name for name in results if family in ("all", results[name]["family"])]
        for kind in ("same", "tuned", "library"):
            found = {name: ratios[name][kind] for name in names if kind in ratios[name]}
            if found or (names and kind == "same"):
                lines.append(summary(f"{family}, {kind}", found, len(names)))
    return "\n".join(lines)


def time_ratio(result: Result) -> float | None:
    ours, theirs = result.get("despina", {}), result.get("triton", {})
    units = [unit for unit in ("ms", "us") if unit in ours and unit in theirs]
    return theirs[units[0]] / ours[units[0]] if units else None


def time_row(name: str, result: Result) -> str:
    if "failure" in result:
        return f"{name:38}{failure_of(result)}"
    row = f"{name:38}"
    for compiler in ("despina", "triton"):
        details = result[compiler]
        figures = failure_of(details) or " ".join(
            f"{details[unit]:8.2f} {unit}" for unit in details
        )
        row += f"  {compiler} {figures}"
    ratio = time_ratio(result)
    return row + (f"  ratio {ratio:.1f}" if ratio else "")


def time_summary(label: str, results: dict[str, Result]) -> str:
    ratios = {name: ratio for name, result in results.items() if (ratio := time_ratio(result))}
    return summary(label, ratios, len(results))


def despina_failed(result: Result) -> bool:
    attempts = result.get("despina", result)
    return any(map(failure_of, attempts if isinstance(attempts, list) else [attempts]))
