"""Training under torch.compile, with Triton and with Despina in its place. Needs a GPU.

    python -m benchmarks.torch_compile

Each model trains in a new process for each compiler, with every cache empty. Kernels are compiled
in that process, one after another, so that the time spent on them can be summed.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

MODELS = ("transformer", "convolutional")
FIGURES = {"step": "step, ms", "kernels": "compiling kernels, s", "first": "first step, s"}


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


def measure(name: str) -> dict[str, Any]:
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
    return {
        "error": float((gradient() - expected).norm() / expected.norm()),
        "first": first,
        "kernels": sum(durations),
        "step": 1000 * statistics.median(step(compiled) for _ in range(60)),
        "setting": f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"{triton.__name__} {triton.__version__}",
    }


def _in_new_process(runner: list[str], name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        caches = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "DESPINA_CACHE_DIR")
        variables = {cache: f"{folder}/{cache}" for cache in (*caches, "CUDA_CACHE_PATH")}
        variables["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        command = [sys.executable, *runner, "-m", "benchmarks.torch_compile", name]
        printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    return dict(json.loads(printed.splitlines()[-1]))


def main() -> None:
    for name in MODELS:
        theirs = _in_new_process([], name)
        ours = _in_new_process(["-m", "despina", "run"], name)
        print(f"{name} ({theirs['setting']})\n{'':<24}{'Triton':>10}{'Despina':>10}{'ratio':>8}")
        for figure, title in FIGURES.items():
            ratio = ours[figure] / theirs[figure]
            print(f"  {title:<22}{theirs[figure]:>10.2f}{ours[figure]:>10.2f}{ratio:>8.2f}")
        print(f"  {'error against eager':<22}{theirs['error']:>10.4f}{ours['error']:>10.4f}")
        if not ours["error"] <= 2 * theirs["error"]:
            sys.exit("Despina's gradients are much further from eager mode's than Triton's are")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
