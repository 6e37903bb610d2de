"""The pytest side of run.py: chooses the cases, sends them to a device and logs their outcomes."""

from __future__ import annotations

import contextlib
import json
import os
import random
import threading
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import pytest
import stand_ins
import text_checks
import torch

SETTINGS = json.loads(os.environ["DESPINA_CONFORMANCE"])
ON_GPU = SETTINGS["device"] == "cuda"

_OF_FIXED_SIZE = {
    "01-att": ("test_op_consan",),
    "05-moe": ("test_op", "test_op_consan", "test_op_fpsan"),
    "06-ove": ("test_mma_scaled_overlap_accumulator",),
}
"""By the start of a file's name. blackwell_kernels.py has smaller cases of these examples."""

_session = contextlib.ExitStack()


class _CudaMeansHost(torch.overrides.TorchFunctionMode):
    """Many tests name "cuda" outright, whatever --device says."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def on_host(value: Any) -> Any:
            named = isinstance(value, (str, torch.device)) and str(value).startswith("cuda")
            return "cpu" if named else value

        if function is torch.Tensor.cuda:
            return args[0]
        if kwargs and type(kwargs.get("device")) is int:
            kwargs = kwargs | {"device": "cpu"}
        # A reference, which the host would sum in bf16.
        if function is torch.ops.aten.convolution_backward:
            gradients = function(*(each.float() for each in args), **kwargs)
            return [each if each is None else each.to(args[0].dtype) for each in gradients]
        return function(*map(on_host, args), **{k: on_host(v) for k, v in (kwargs or {}).items()})


def pytest_configure(config: Any) -> None:
    text_checks.install()
    if not SETTINGS["on_triton"]:
        stand_ins.install(SETTINGS["suite"])
    torch.set_num_threads(1)
    if ON_GPU:
        return
    from despina.runtime import use_device

    _session.enter_context(use_device("cuda" if SETTINGS["executor"] else SETTINGS["device"]))
    _session.enter_context(_CudaMeansHost())
    is_simulated = SETTINGS["device"].startswith("sm_")
    capability = divmod(int(SETTINGS["device"][3:]), 10) if is_simulated else (9, 0)
    patch = _session.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    patch.setattr(torch.cuda, "get_device_name", lambda device=None: SETTINGS["device"])
    properties = SimpleNamespace(
        multi_processor_count=4,
        major=capability[0],
        minor=capability[1],
        shared_memory_per_block_optin=227 * 1024,
        shared_memory_per_multiprocessor=228 * 1024,
    )
    patch.setattr(torch.cuda, "current_device", lambda: 0)
    if SETTINGS["suite"].startswith("gluon-"):
        patch.setattr(torch.cuda, "is_available", lambda: True)
    patch.setattr(torch.cuda, "get_device_properties", lambda device=None: properties)
    patch.setattr(torch.cuda, "synchronize", lambda device=None: None)
    patch.setattr(torch.cuda, "_lazy_init", lambda: None)


def pytest_unconfigure(config: Any) -> None:
    _session.close()


def _shrink(item: Any, largest: int) -> None:
    """Its name keeps the sizes that it had."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    limits = dict.fromkeys(("M", "N", "K", "N_CTX", "xnumel", "ynumel"), largest)
    if "N_CTX" in parameters:
        limits |= {"Z": 1, "H": 2}
    if "Ci" in parameters:
        limits = {"N": 1, "H": 16, "W": 16}
    for name, limit in limits.items():
        if type(parameters.get(name)) is int:
            parameters[name] = min(parameters[name], limit)
    if item.name.partition("[")[0] in _OF_FIXED_SIZE.get(item.path.name[:6], ()):
        item.add_marker(pytest.mark.skipif(True, reason="its sizes are no parameters"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[Any]) -> None:
    wanted = {"::".join(test) for test in SETTINGS["tests"]}
    by_test = defaultdict(list)
    for item in items:
        if SETTINGS["largest"]:
            _shrink(item, SETTINGS["largest"])
        if SETTINGS["cases"] and any(mark.args[0] is True for mark in item.iter_markers("skipif")):
            continue
        by_test[item.nodeid.partition("[")[0]].append(item)
    # Seeded, so that all workers agree. Shuffling spreads the slow tests over them.
    items.clear()
    for test in sorted(by_test.keys() & (wanted or by_test.keys())):
        cases = by_test[test]
        count = min(SETTINGS["cases"] or len(cases), len(cases))
        for item in random.Random(test).sample(cases, count):
            item.user_properties.append(("weight", len(cases) / count))
            items.append(item)
    random.Random(0).shuffle(items)


def _gpu_is_lost() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def _give_up(item: Any) -> None:
    _append(item, "timed out", f"after {SETTINGS['timeout']} s", "")
    os._exit(1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: Any) -> Any:
    text_checks.mismatches.clear()
    text_checks.faults.clear()
    watchdog = threading.Timer(SETTINGS["timeout"], _give_up, [item])
    watchdog.start()
    try:
        return (yield)
    finally:
        watchdog.cancel()


def pytest_runtest_teardown(item: Any) -> None:
    # A fault on the GPU would fail all later cases of this process; xdist starts another.
    if ON_GPU and _gpu_is_lost():
        os._exit(1)


def _explain(failure: Any) -> tuple[str, str]:
    lines = [line.strip() for line in str(failure.value).splitlines() if line.strip()]
    in_test = [e for e in failure.traceback if "test_" in (e.path.name[:5], e.name[:5])]
    place = f"line {in_test[-1].lineno + 1}: " if in_test else ""
    if isinstance(failure.value, AssertionError):
        statement = str(in_test[-1].statement).strip().splitlines()[0] if in_test else ""
        compares = any(word in statement for word in ("close", "equal", "all(", ".all", "item()"))
        return "wrong value" if compares else "failed", place + statement[:160]
    return "failed", f"{place}{failure.typename}: {lines[-1][:200] if lines else ''}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Any:
    report = yield
    faults = "\n".join(text_checks.faults)
    if report.failed and call.excinfo is not None:
        report.verdict = (*_explain(call.excinfo), (faults or str(call.excinfo.value))[:1500])
    elif report.skipped:
        report.verdict = ("skipped", str(call.excinfo.value)[:160] if call.excinfo else "", "")
    elif text_checks.mismatches and call.when == "call":
        report.verdict = ("text only", text_checks.mismatches[0][:160], faults)
    return report


def _append(source: Any, outcome: str, reason: str, detail: str) -> None:
    """`source` is an item or a report."""
    record = {"case": source.nodeid, "outcome": outcome, "reason": reason, "detail": detail}
    record["weight"] = dict(getattr(source, "user_properties", ())).get("weight", 1)
    with open(SETTINGS["log"], "a") as log:
        log.write(json.dumps(record) + "\n")


def _log(*record: Any) -> None:
    """Workers' reports reach the main process too, so only that one writes them."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        _append(*record)


def pytest_runtest_logreport(report: Any) -> None:
    if hasattr(report, "verdict"):
        _log(report, *report.verdict)
    elif report.failed:
        _log(report, "crashed", "the process died or lost the GPU", "")
    elif report.when == "call":
        _log(report, "passed", "", "")


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        detail = str(report.longrepr)
        _log(
            SimpleNamespace(nodeid=f"{report.nodeid}::import"),
            "failed",
            detail.splitlines()[-1],
            detail,
        )
