"""Training under torch.compile, with Triton and with Despina in its place. Needs a GPU.

    python -m benchmarks.torch_compile [MODEL ...]

Each model trains in a new process for each compiler, with every cache empty. Kernels are compiled
in that process, one after another, so that the time spent on them can be summed. The two processes
start together, and once both have made a first step they take turns at the later ones.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MODELS = ("transformer", "convolutional")
FIGURES = {"step": "step, ms", "kernels": "compiling kernels, s", "first": "first step, s"}
ROUNDS, STEPS_IN_A_ROUND = 9, 10


def _model(name: str) -> tuple[Any, tuple[int, ...]]:
    from torch import nn

    if name == "transformer":
        layer = nn.TransformerEncoderLayer(1024, 16, 4096, 0.0, "gelu", batch_first=True)
        return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), (32, 512, 1024)
    layers = []
    for inputs, outputs in ((3, 64), (64, 128), (128, 256)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 100)
    return nn.Sequential(*layers, *head), (128, 3, 128, 128)


def _time_compilations(durations: list[float]) -> None:
    import triton

    compile_kernel = triton.compile

    def timed(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        kernel = compile_kernel(*args, **kwargs)
        kernel.asm["cubin"]
        durations.append(time.perf_counter() - started)
        return kernel

    triton.compile = timed


def train(name: str) -> None:
    """Prints a line about the first step, then a round's step time for each line that it reads."""
    import torch
    import triton

    durations: list[float] = []
    _time_compilations(durations)
    torch.manual_seed(0)
    model, shape = _model(name)
    model.cuda()
    x = torch.randn(shape, device="cuda")

    def step(forward: Any) -> float:
        started = time.perf_counter()
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            forward(x).float().sin().mean().backward()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    def gradient() -> Any:
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    step(model)
    expected = gradient()
    compiled = torch.compile(model)
    first = step(compiled)
    figures = {
        "error": float((gradient() - expected).norm() / expected.norm()),
        "first": first,
        "kernels": sum(durations),
        "setting": f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"{triton.__name__} {triton.__version__}",
    }
    print(json.dumps(figures), flush=True)
    for _ in sys.stdin:
        print(1000 * statistics.median(step(compiled) for _ in range(STEPS_IN_A_ROUND)), flush=True)


@contextmanager
def _trainer(runner: list[str], name: str) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        caches = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "DESPINA_CACHE_DIR")
        variables = {cache: f"{folder}/{cache}" for cache in (*caches, "CUDA_CACHE_PATH")}
        variables["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        with subprocess.Popen(
            [sys.executable, *runner, "-m", "benchmarks.torch_compile", "--train", name],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield process


def _answer(trainer: Any) -> Any:
    return json.loads(trainer.stdout.readline() or sys.exit("A training process failed"))


def _time_round(trainer: Any) -> float:
    print(file=trainer.stdin, flush=True)
    return float(_answer(trainer))


def compare(name: str) -> None:
    with _trainer([], name) as triton, _trainer(["-m", "despina", "run"], name) as despina:
        theirs, ours = _answer(triton), _answer(despina)
        rounds = [(_time_round(triton), _time_round(despina)) for _ in range(ROUNDS)]
    theirs["step"], ours["step"] = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name} ({theirs['setting']})\n{'':<24}{'Triton':>10}{'Despina':>10}{'ratio':>8}")
    for figure, title in FIGURES.items():
        ratio = ours[figure] / theirs[figure]
        print(f"  {title:<22}{theirs[figure]:>10.2f}{ours[figure]:>10.2f}{ratio:>8.2f}")
    print(
        f"  {'error against eager':<22}{theirs['error']:>10.4f}{ours['error']:>10.4f}", flush=True
    )
    if not ours["error"] <= 2 * theirs["error"]:
        sys.exit("Despina's gradients are much further from eager mode's than Triton's are")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.torch_compile", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=" or ".join(MODELS))
    parser.add_argument("--train", choices=MODELS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"no model is called {', '.join(sorted(unknown))}")
    if arguments.train:
        train(arguments.train)
        return
    for name in arguments.models or MODELS:
        compare(name)


if __name__ == "__main__":
    main()
