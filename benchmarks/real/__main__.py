"""Records the launches of public models, servers and libraries, then times them. Needs a GPU.

python -m benchmarks.real record FOLDER     under the Triton that PyTorch requires
python -m benchmarks.real time FOLDER       under any Triton; it needs none of the packages
"""

import argparse
import gc
import json
import os
import re
import sys
from functools import partial
from pathlib import Path

from benchmarks.__main__ import machine
from benchmarks.isolation import Failure, run_isolated
from benchmarks.real import libraries, models, report, servers, templates

#: Each makes its inputs, and returns the step that is recorded.
WORKLOADS = {
    f"{module.__name__.rpartition('.')[2]}/{name}": workload
    for module in (models, templates, libraries, servers)
    for name, workload in module.WORKLOADS.items()
}


def record_one(folder: Path, name: str) -> int:
    import torch

    from benchmarks.real.recorder import Recorder

    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    step = WORKLOADS[name]()
    recorder = Recorder()
    with recorder.listening():
        step()
    torch.cuda.synchronize()
    return recorder.save(folder / name)


def record(arguments: argparse.Namespace) -> bool:
    names = [name for name in WORKLOADS if re.search(arguments.pattern, name)]
    job = partial(record_one, arguments.folder)
    has_failed = False
    for name, result in run_isolated(job, names, arguments.workers, arguments.seconds):
        has_failed |= isinstance(result, Failure)
        outcome = result.reason if isinstance(result, Failure) else f"{result} launches"
        print(f"{name}: {outcome}", flush=True)
    return has_failed


def time(arguments: argparse.Namespace) -> bool:
    from triton.runtime.cache import triton_key

    from benchmarks.real.contest import measure

    triton_key()
    folder = arguments.folder
    names = {path: str(path.relative_to(folder).with_suffix("")) for path in folder.glob("*/*/*")}
    paths = sorted(path for path, name in names.items() if re.search(arguments.pattern, name))
    facts = machine(needs_gpu=True)
    print(", ".join(f"{name} {value}" for name, value in facts.items()), flush=True)
    results = {}
    for path, result in run_isolated(measure, paths, arguments.workers, arguments.seconds):
        results[names[path]] = {"failure": result.reason} if isinstance(result, Failure) else result
        if arguments.json:
            arguments.json.write_text(json.dumps({"machine": facts, "results": results}) + "\n")
    print(report.summary(results))
    return any(map(report.failures_of, results.values()))


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.real", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=("record", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", dest="pattern", default="", help="a regular expression for names")
    parser.add_argument("--json", type=Path, help="where to save the times")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=600, help="the limit for each job")
    arguments = parser.parse_args()
    return int({"record": record, "time": time}[arguments.action](arguments))


if __name__ == "__main__":
    sys.exit(main())
