"""The verifier of Scheduled IR names each mistake that is planted in what a pass gave."""

import re

import pytest
from ir_files import Case, opt

TMA = "place_waits/crossing"
COPIES = "pipeline_loops/copies"
DIRECT = "copy_directly/once"
PING_PONG = "pipeline_loops/ping_pong"
PRODUCER = "pipeline_loops/producer"
DEFERRED = "store_by_tma/deferred"
OVERLAP = "allocate_shared_memory/overlap"
LAYOUTS = "assign_layouts/formula"


def without(line):
    return rf"^ *{line}\n", ""


WAITS = [
    (TMA, (r"\[16384\]", "[8192]"), "the loads bring other bytes than expected"),
    (TMA, without(r"tma\.load .*"), "the loads bring other bytes than expected"),
    (TMA, without(r"pipe\.release .*"), "no release comes for this wait"),
    (TMA, (r"^ *pipe\.release .*\n", r"\g<0>\g<0>"), "each position must be released once"),
    (TMA, (r"= cursor\.ahead", "= cursor.next"), "positions must be filled in order"),
    (PRODUCER, without(r"pipe\.release .*"), "no load comes for this wait"),
    (PRODUCER, (r"^ *pipe\.acquire", r"meet [160]\n\g<0>"), "no load comes for this wait"),
    (PRODUCER, (r"^ *pipe\.wait", r"meet [160]\n\g<0>"), "the producer does not come"),
    (PRODUCER, (r"(for (%\d+)), %3,", r"\1, \2,"), "the consumers' loop has other bounds"),
    (PING_PONG, (r"(mbarrier\.wait .*)\[6\]", r"\1[7]"), "no warp arrives at this mbarrier"),
    (PING_PONG, (r"^ *mbarrier\.wait", r"sync.shared\n\g<0>"), "would deadlock a ping-pong"),
]

FULL_AND_FREE = [
    (TMA, without(r"pipe\.wait .*"), "the stage is read before it is full"),
    (COPIES, (r"(copy\.wait .*)\[1\]", r"\1[2]"), "the stage is read before it is full"),
    (COPIES, without(r"sync\.shared"), "the stage is read before it is full"),
    (COPIES, without(r"cp\.commit"), "the stage is read before it is full"),
    (DIRECT, without(r"copy\.wait .*"), "the stage is read before it is full"),
    (TMA, without(r"pipe\.acquire .*"), "the stage is refilled before it is free"),
    (PRODUCER, without(r"pipe\.acquire .*"), "the stage is refilled while it is being filled"),
    (COPIES, (r"= cursor\.ahead", "= cursor.next"), "the stage is refilled while it is being"),
    (TMA, (r"(mma\.wait .*)\[1\]", r"\1[2]"), "the stage is released while it is being read"),
    (TMA, (r"(= mma\.wait .*)\[0\]", r"\1[1]"), "its sums are still being computed"),
    (OVERLAP, (r"alloc \[2048\]", "alloc [1024]"), "the stage is read before it is full"),
    (DEFERRED, without(r"tma\.wait .*"), "the stage is refilled before it is free"),
]

PROXIES_AND_ENDS = [
    (DIRECT, without(r"fence\.shared"), "no proxy fence follows the threads' writes"),
    (TMA, (r"\[0, fenced\]", "[0, unfenced]"), "no proxy fence follows the threads' writes"),
    (
        TMA,
        (r"^ *(%\d+): view<(\S+)> = stage .*\n", r"\g<0>%peek: \2 = shared.load \1\n"),
        "no proxy fence follows the threads' reads",
    ),
    (TMA, without(r"tma\.wait .*"), "the kernel ends with work in flight"),
    (COPIES, without(r"copy\.wait .* \[0\]"), "the kernel ends with work in flight"),
]

FORMS = [
    (TMA, (r"^ *%\d+: (\S+) = mma\.begin (%\d+)\n", r"\g<0>%lost: \1 = mma.begin \2\n"), "one use"),
    (TMA, (r"^ *first_warp .*\{\n", r"\g<0>sync.shared\n"), "this needs all the consumer warps"),
    (TMA, (r"^ *pipe\.wait (.*)\n", r"%m: mbarriers<1> = pipe.expect \1 [0]\n"), "for one warp"),
    (TMA, (r"mbarriers<6>", "mbarriers<5>"), "no such mbarrier"),
    (TMA, (r"pipe<3>", "pipe<4>"), "the numbers of stages differ"),
    (TMA, (r"\[wgmma", "[mma.sync"), "only wgmma and tcgen05 run on"),
    (TMA, (r"\[wgmma, 0", "[wgmma, -1"), "the coarse limit is not a part of K"),
    ("choose_packs/pairs", (r"\[2, 1, 1, 0\]", "[2, 1, 8, 0]"), "bits that its tiles lack"),
    (TMA, (r" warps 4 lanes 32", ""), "belongs to another level"),
    (TMA, (r"%0: ptr", "%0: cursor<2>"), "a parameter is no scalar"),
    (PRODUCER, (r" producers \d+", ""), "the kernel has no producer warps"),
    (LAYOUTS, (r"#\d+ = convert", "#3 = convert"), "the layouts differ"),
    (LAYOUTS, (r" #\d+ = convert", " = convert"), "a layout does not cover its tile"),
    (LAYOUTS, (r"#\d+ = convert", "#99 = convert"), "no such layout"),
    (LAYOUTS, (r"(store .*), 4, whole", r"\1, 8, whole"), "threads do not hold such vectors"),
    (LAYOUTS, (r"lanes \(0", "lanes (3"), "each figure of a layout is a power of two"),
]


@pytest.mark.parametrize(
    ("allocation", "message"),
    [
        ("mbarriers<6>", "overwrites mbarriers"),
        ("shared<3 x f16[64x64] inner 1>", "another buffer"),
    ],
)
def test_offsets_that_overlap_are_named(allocation, message, tmp_path):
    words = ["assign_layouts", "add_scratch", "allocate_shared_memory"]
    right = opt(Case.named(TMA).expected, words, tmp_path)[1]
    wrong = re.sub(rf"({re.escape(allocation)} = alloc) \[\d+\]", r"\1 [0]", right)
    assert message in opt(wrong, [], tmp_path)[2]


@pytest.mark.parametrize(
    ("name", "mistake", "message"), WAITS + FULL_AND_FREE + PROXIES_AND_ENDS + FORMS
)
def test_a_planted_mistake_is_named(name, mistake, message, tmp_path):
    right = Case.named(name).expected
    wrong, count = re.subn(*mistake, right, count=1, flags=re.MULTILINE)
    assert count == 1
    status, _, errors = opt(wrong, [], tmp_path)
    assert status == 1
    assert message in errors
