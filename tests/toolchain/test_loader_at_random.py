"""The replay of the loader against glibc's own, on layouts made at random.

DESPINA_TEST_LAYOUTS says how many to try.
"""

import functools
import os
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from toolchain_support import COMPILER, OTHER_MACHINE, compiled, for_machine, write

from despina.toolchain.facts import Environment, native
from despina.toolchain.stack.failures import Kind, failures_in

LAYOUTS = int(os.environ.get("DESPINA_TEST_LAYOUTS", 80))
NAMES = "abcde"
FOLDERS = ("p", "q", "r", "s", "s/deep", "p/glibc-hwcaps/x86-64-v2")
# Each argument is G or L and a library. It prints whether that opened, and at last what is loaded.
OPENER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info* info, size_t size, void* unused) {
  return printf("loaded %s\n", info->dlpi_name) < 0;
}
int main(int count, char** words) {
  for (int i = 1; i < count; ++i) {
    int scope = words[i][0] == 'G' ? RTLD_GLOBAL : RTLD_LOCAL;
    printf("opened %s\n", dlopen(words[i] + 1, RTLD_NOW | scope) ? "" : dlerror());
    fflush(stdout);
  }
  dl_iterate_phdr(show, 0);
}
"""
KIND_OF_MESSAGE = {
    "cannot open shared object": {Kind.NO_LIBRARY, Kind.REFUSED},
    "not found (required by": {Kind.NO_VERSION},
    "undefined symbol": {Kind.NO_SYMBOL},
    "static TLS": {Kind.NO_ROOM},
    "": {Kind.REFUSED},
}


@functools.cache
def linked(source, *flags, versions="", needs=()):
    """Compiling is cached apart from linking, which is quick."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = [write(Path(folder, "a.o"), compiled(source, "-c"))]
        inputs += [write(Path(folder, f"{n}.so"), contents) for n, contents in enumerate(needs)]
        if versions:
            flags += (f"--version-script={write(Path(folder, 'a.map'), versions)}",)
        subprocess.run(["ld", "-shared", "-o", f"{folder}/out", *flags, *inputs], check=True)
        return Path(folder, "out").read_bytes()


def definitions(name, release):
    return "".join(f"int {name}{index};" for index in range(release))


def version_script(name, style):
    scripts = {"one": "V1 { global: *; };", "each": f"V1 {{ {name}0; }}; V2 {{ {name}1; }} V1;"}
    return {**scripts, "old": "V1 { global: *; };", "none": ""}[style]


def search_path(chooser, folder):
    entries = []
    for other in chooser.sample(FOLDERS, chooser.randint(1, 4)):
        token = chooser.choice(["$ORIGIN", "${ORIGIN}"])
        relative = f"{token}/{os.path.relpath(other, folder)}"
        entries.append(chooser.choices([relative, other, ""], [12, 2, 1])[0])
    return ":".join(entries)


def search_flags(chooser, folder):
    kind = chooser.choice(["--enable-new-dtags", "--disable-new-dtags", "--disable-new-dtags", ""])
    return (kind, f"-rpath={search_path(chooser, folder)}") if kind else ()


def random_library(chooser, name, folder, styles):
    """Its needs are those of the newest release of each library, or of the first."""
    source = definitions(name, chooser.choice([1, 2, 2, 2]))
    needs, uses = [], []
    for other in chooser.sample(NAMES, chooser.choice([0, 1, 1, 2])):
        if other == name or (other < name and chooser.random() < 0.8):
            continue
        uses.append(f"{other}{chooser.randint(0, 1)}")
        if chooser.random() < 0.9:  # Else it counts on someone else to load the library.
            script = version_script(other, styles[other])
            needs.append(linked(definitions(other, 2), f"-soname=lib{other}.so", versions=script))
    weak = " __attribute__((weak))" if chooser.random() < 0.1 else ""
    source += "".join(f"extern int {use}{weak}; int* to_{use} = &{use};" for use in sorted(uses))
    if chooser.random() < 0.02:
        source += '__thread char big[4096] __attribute__((tls_model("initial-exec")));'
        source += "char* at(void) { return big; }"
    flags = search_flags(chooser, folder)
    flags += (f"-soname=lib{name}.so",) if chooser.random() < 0.85 else ()
    flags += ("-z", "nodlopen") if chooser.random() < 0.02 else ()
    flags += (f"--hash-style={chooser.choice(['gnu', 'sysv'])}",)
    style = styles[name] if chooser.random() < 0.8 else chooser.choice(["old", "each", "none"])
    return linked(source, *flags, versions=version_script(name, style), needs=tuple(needs))


def lay_out(chooser, root):
    styles = {name: chooser.choice(["one", "each", "none"]) for name in NAMES}
    paths = []
    for name in NAMES:
        copies = []
        for folder in chooser.sample(FOLDERS, chooser.randint(1, 3)):
            path = root / folder / f"lib{name}.so"
            kind = chooser.choices(["library", "link", "foreign", "text"], [30, 4, 2, 1])[0]
            path.parent.mkdir(parents=True, exist_ok=True)
            if kind == "link" and copies:
                path.symlink_to(chooser.choice(copies))
            elif kind == "text":
                write(path, "not a library\n" * chooser.choice([0, 20]))
            else:
                contents = random_library(chooser, name, folder, styles)
                write(path, for_machine(contents, OTHER_MACHINE) if kind == "foreign" else contents)
            copies.append(path)
        paths += copies
    flags = [f"-Wl,{flag}" for flag in search_flags(chooser, "bin")]
    program = root / "bin/opener"
    main = write(root / "bin/opener.o", compiled(OPENER, "-c"))
    subprocess.run([COMPILER, main, "-o", program, *flags], check=True)
    return program, paths


def random_process(chooser, root, paths):
    variables = {}
    if chooser.random() < 0.7:
        folders = [str(root / each) for each in chooser.sample(FOLDERS, chooser.randint(1, 4))]
        variables["LD_LIBRARY_PATH"] = chooser.choice(":;").join(folders)
    if chooser.random() < 0.15:
        variables["LD_PRELOAD"] = str(root / "bin/libe.so")
        write(root / "bin/libe.so", linked(definitions("e", 1), "-soname=libe.so"))
    chosen = chooser.choices(paths, k=chooser.randint(1, 4))
    names = [str(path) if chooser.random() < 0.8 else path.name for path in chosen]
    return variables, [(name, chooser.random() < 0.3) for name in names]


def compare(program, root, variables, steps, seen):
    words = [("G" if is_global else "L") + name for name, is_global in steps]
    real = subprocess.run([program, *words], env=variables, capture_output=True, text=True)
    lines = [line.partition(" ") for line in real.stdout.splitlines()]
    messages = [text for word, _, text in lines if word == "opened"]
    environment = Environment([f"{name}={value}" for name, value in variables.items()])
    process = native.Loader(environment, [], False).new_process()
    assert process.start(str(program)) == []
    for index, step in enumerate(steps):
        failures = failures_in(process.open(*step))
        context = f"{variables} {words[: index + 1]}: {real.stdout}{real.stderr} against {failures}"
        if index == len(messages):  # The loader has ended the process.
            assert "Inconsistency detected" in real.stderr and failures, context
            return
        assert bool(failures) == bool(messages[index]), context
        if failures:
            kinds = next(k for words, k in KIND_OF_MESSAGE.items() if words in messages[index])
            assert any(failure.kind in kinds for failure in failures), context
        seen[failures[0].kind if failures else "opened"] += 1
    names = [text for word, _, text in lines if word == "loaded" and "/" in text]
    loaded = [os.path.realpath(name) for name in names]
    replayed = [os.path.realpath(path) for path, _ in process.loaded()[1:]]
    ours = [[path for path in each if path.startswith(str(root))] for each in (loaded, replayed)]
    assert ours[0] == ours[1], f"{variables} {words}"


@pytest.mark.parametrize("first", range(0, LAYOUTS, 40))
def test_the_replay_agrees_with_the_loader(first, tmp_path, monkeypatch):
    seen = Counter()
    for seed in range(first, first + 40):
        chooser = random.Random(seed)
        root = tmp_path / f"layout {seed}"
        program, paths = lay_out(chooser, root)
        monkeypatch.chdir(root)
        for _ in range(12):
            compare(program, root, *random_process(chooser, root, paths), seen)
    assert seen["opened"] > 200 and min(seen[Kind(kind)] for kind in range(4)) > 0, seen
