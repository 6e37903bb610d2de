import os
import subprocess
import sys
from pathlib import Path

from benchmarks import card_report
from benchmarks.card_report import ROOT, Step, write_report
from tests.executor.library import library


def test_a_step_that_fails_or_hangs_costs_only_itself(tmp_path):
    steps = [
        Step("Crash", "-c 'import os; print(\"last words\"); os.abort()'", 1),
        Step("Hang", "-c 'import time; time.sleep(600)'", 0.005),
        Step("Chatter", "-c 'print(*range(1000), sep=chr(10))'", 1),
    ]
    assert not write_report(tmp_path / "report.md", "# A card", steps)
    text = (tmp_path / "report.md").read_text()
    assert "| Crash | failed with status -6 |" in text
    assert "    last words" in text
    assert "| Hang | stopped after 0.005 minutes |" in text
    assert "| Chatter | passed |" in text
    assert "    149\n    (700 lines are left out)\n    850\n" in text


def test_the_owners_folders_are_not_named():
    assert card_report.excerpt(f"{ROOT}/a.py {Path.home()}/.cache") == "    ./a.py ~/.cache"


def report(path, driver):
    only_the_first_step = "from benchmarks import card_report as it; it.STEPS = it.STEPS[:1]"
    command = [sys.executable, "-c", f"{only_the_first_step}; it.main()", "--output", path]
    variables = os.environ | {"DESPINA_LIBCUDA": str(driver), "DESPINA_EXECUTOR_GPU": "sm_120"}
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def test_the_report_names_the_card_and_holds_doctors_findings(tmp_path):
    assert "Nothing has been sent" in report(tmp_path / "report.md", library()).stdout
    text = (tmp_path / "report.md").read_text()
    assert "on PTX executor as sm_120 (sm_120)" in text.splitlines()[0]
    assert "`python -m despina doctor`\n\n    " in text
    assert "missing-driver" not in text


def test_there_is_no_report_without_a_gpu(tmp_path):
    result = report(tmp_path / "report.md", "none")
    assert result.returncode == 2
    assert "there is no GPU to report on" in result.stderr
    assert not (tmp_path / "report.md").exists()
