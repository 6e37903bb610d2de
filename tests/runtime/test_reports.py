import itertools
import time

import ml_dtypes
import numpy as np
import pytest

from despina import testing


def test_statistics_of_do_bench(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def bench(**choices):
        seconds = itertools.cycle([64, 1, 2, 5])
        work = lambda: clock.__setitem__(0, clock[0] + next(seconds))  # noqa: E731
        return testing.do_bench_on_host(work, warmup=0, rep=7500, **choices)

    assert bench(return_mode="all") == [1000, 2000, 5000]
    assert bench(return_mode="median") == 2000
    assert bench(quantiles=[0, 0.75, 1]) == [1000, 3500, 5000]
    with pytest.raises(ValueError, match="return_mode"):
        bench(return_mode="best")


def test_perf_report(tmp_path, capsys, monkeypatch):
    pytest.importorskip("matplotlib")
    pytest.importorskip("pandas")
    monkeypatch.setenv("MPLBACKEND", "agg")
    bench = testing.Benchmark(
        ["M", "N"], [2, (3, 4)], "way", [1, 10], ["a, é", "b"], "sizes <1>", {"k": 0.5}, ylabel="s"
    )

    @testing.perf_report(bench)
    def measure(M, N, way, k):
        return M * N * k if way == 1 else (M * way, 0, 99)

    frame = measure.run(print_data=True, save_path=tmp_path / "new", return_df=True)
    assert frame.values.tolist() == [[2, 2, 2, 20], [3, 4, 6, 30]]
    assert "a, é (s)" in capsys.readouterr().out
    table = (tmp_path / "new/sizes <1>.csv").read_text(encoding="utf-8")
    assert table == 'M,N,"a, é (s)",b (s)\n2,2,2.000000,20\n3,4,6.000000,30\n'
    assert (tmp_path / "new/sizes <1>.png").read_bytes().startswith(b"\x89PNG")
    assert "<1>" not in (tmp_path / "new/results.html").read_text()


def test_assert_close():
    testing.assert_close(np.array([1, np.nan], ml_dtypes.bfloat16), [1.005, np.nan])
    with pytest.raises(AssertionError):
        testing.assert_close([1.0], [1.02])
