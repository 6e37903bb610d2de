"""Each pass alone, on IR as text. `pytest tests/ir --rewrite-ir` takes what they now give."""

import os
import subprocess
import sys

import pytest
from ir_files import NAMES, SEPARATOR, Case, opt

from despina._native import passes

LAID_OUT = ["assign_layouts", "add_scratch", "allocate_shared_memory"]


@pytest.mark.parametrize("name", NAMES)
def test_a_pass_gives_what_its_file_says(name, tmp_path, request):
    case = Case.named(name)
    status, output, errors = opt(case.given, case.words, tmp_path)
    assert status == 0, errors
    if request.config.getoption("--rewrite-ir"):
        case.path.write_text(case.given + SEPARATOR + output)
    else:
        assert output == case.expected
    assert opt(output, [], tmp_path) == (0, output, ""), "the text does not parse back"


@pytest.mark.parametrize("name", passes.names())
def test_each_pass_has_a_file_in_which_it_does_something(name, tmp_path):
    cases = [Case.named(each) for each in NAMES if each.startswith(f"{name}/")]
    assert all(name in case.words for case in cases)
    assert any(opt(case.given, [], tmp_path)[1] != case.expected for case in cases)


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("simplify/constants", ["simplifie"], "no pass is called 'simplifie'"),
        ("simplify/constants", ["assign_layouts"], "takes Scheduled IR, which assign_warps makes"),
        ("simplify/constants", ["place_barriers"], "place_barriers takes Thread IR"),
        ("simplify/constants", ["assign_warps", "-t", "z80"], "'z80' names no GPU"),
        ("simplify/constants", ["assign_warps", "-w", "3"], "a power of two, not 3"),
        ("choose_instructions/wgmma", ["simplify"], "simplify takes Tile IR"),
        ("choose_instructions/wgmma", ["assign_layouts"], "takes an mma for each dot"),
        ("choose_instructions/wgmma", ["sink_scales", "-t", "gfx942"], "have other lanes"),
        ("assign_layouts/formula", ["distribute"], "takes tiles with layouts"),
        ("add_scratch/reduction", ["add_scratch", "distribute"], "takes an offset for each alloc"),
        ("add_scratch/reduction", ["add_scratch", "add_scratch"], "has no scratch yet"),
        ("add_scratch/reduction", ["distribute"], "lacks the scratch that it needs"),
        ("stage_operands/views", ["assign_layouts"], "products whose operands are staged"),
        ("stage_operands/views", ["stage_operands", "-t", "sm_80"], "warps lack on this target"),
        ("place_waits/crossing", [*LAID_OUT, "distribute"], "wgmmas that have their waits"),
        ("place_waits/crossing", ["place_waits", "place_waits"], "has no pending sums yet"),
    ],
)
def test_a_pass_refuses_what_it_cannot_take(name, words, message, tmp_path):
    status, output, errors = opt(Case.named(name).given, words, tmp_path)
    assert (status, output) == (1, "")
    assert message in errors


def test_a_file_saved_on_windows_is_read(tmp_path):
    case = Case.named("pipeline_loops/tma")
    saved = "\ufeff" + case.given.replace("\n", "\r\n").replace("  ", "\t") + "; déjà vu"
    assert opt(saved, case.words, tmp_path) == (0, case.expected, "")


def printed_after(asked):
    case = Case.named("pipeline_loops/tma")
    script = (
        "import sys; from despina._native import passes, runtime\n"
        "function = runtime.parse_ir(sys.stdin.read())\n"
        "passes.run(function, ['pipeline_loops', 'place_waits', 'assign_layouts'])"
    )
    environment = os.environ | {"DESPINA_PRINT_AFTER": asked}
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, input=case.given, env=environment, capture_output=True, text=True, check=True
    )
    return dict(dump.split("\n", 1) for dump in done.stderr.split("; after ")[1:])


def test_a_switch_prints_the_ir_after_the_passes_that_it_names(tmp_path):
    dumps = printed_after("all")
    assert list(dumps) == ["plan", "pipeline_loops", "place_waits", "assign_layouts"]
    assert "; loop: 3 stages" in dumps["plan"]
    assert opt(dumps["assign_layouts"], [], tmp_path)[0] == 0
    assert list(printed_after("waits,place_waits")) == ["place_waits"]
    assert not printed_after("")
