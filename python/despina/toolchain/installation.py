"""A Python environment on this machine's disk: its interpreter, and where that finds packages."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from despina.toolchain.facts import Environment, native
from despina.toolchain.scan import Scanner, Unit, is_environment

_SITE = re.compile(r"(.*)/lib(?:64)?/(python3[\d.]*t?)/(?:site|dist)-packages")


@dataclass
class Installation:
    prefix: str = ""
    folders: list[str] = field(default_factory=list)
    # Empty if there is none that could start here. The folders may then hold only part of a stack.
    interpreter: str = ""

    def editable_packages(self) -> list[str]:
        """The folders, in checkouts, that `pip install -e` has made importable."""
        found = []
        for site in map(glob.escape, self.folders):
            for finder in glob.glob(f"{site}/__editable__*finder.py"):
                found += folders_named_in(finder)
            for origin in glob.glob(f"{site}/*.dist-info/direct_url.json"):
                if re.search(r'"editable":\s*true', _text(origin)):
                    names = _text(f"{os.path.dirname(origin)}/top_level.txt").split()
                    found += [f"{folder}/{name}" for folder in self.folders for name in names]
        return [each for each in dict.fromkeys(found) if os.path.isfile(f"{each}/__init__.py")]

    @property
    def python_version(self) -> str:
        """Such as "3.12" or "3.13t". Empty if no folder's name says."""
        # PYTHONPATH may name another Python's folders.
        own = [folder for folder in self.folders if folder.startswith(self.prefix)]
        found = (re.search(r"/python(3\.\d+t?)(/|$)", folder) for folder in own)
        return next((match[1] for match in found if match), "")


def installation_at(folder: str, unit: Unit) -> Installation | None:
    """Works out from files alone what the interpreter would say. None if there is no package."""
    site = _SITE.fullmatch(folder)
    prefix = site[1] if site else folder
    interpreter = f"{prefix}/bin/python"
    can_start = native.Loader(Environment(), [], True).program(interpreter)
    if is_environment(prefix) and (sites := sites_of(prefix)) and can_start:
        release = re.fullmatch(r"python3\.\d+", os.path.basename(os.path.realpath(interpreter)))
        if release:
            sites = [each for each in sites if Path(each).parent.name.rstrip("t") == release[0]]
        return Installation(prefix, _search_path(prefix, sites) if sites else [], interpreter)
    roots = dict.fromkeys(package.root for package in unit.packages.finish())
    return Installation(folder, list(roots)) if roots else None


def sites_of(prefix: str, python: str = "python3*") -> list[str]:
    found = glob.glob(f"{glob.escape(prefix)}/lib*/{python}/*-packages")
    # conda links python3.1 to the real folder, and a venv lib64 to lib.
    real = os.path.realpath(prefix)
    return sorted(each for each in found if os.path.realpath(each) == real + each[len(prefix) :])


def _search_path(prefix: str, sites: list[str]) -> list[str]:
    """In the order of Python's `site` module."""
    python = Path(sites[0]).parent.name
    settings = dict(re.findall(r"(?m)^([\w-]+)\s*=\s*(.*?)\s*$", _text(f"{prefix}/pyvenv.cfg")))
    user_base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    user = [] if os.environ.get("PYTHONNOUSERSITE") else sites_of(user_base, python)
    if not settings:
        sites = user + sites
    elif settings.get("include-system-site-packages", "").lower() == "true":
        base = os.path.dirname(settings.get("home", ""))
        sites = sites + user + sites_of(f"{base}/local", python) + sites_of(base, python)
        sites += sites_of(base, "python3")
    listed = os.environ.get("PYTHONPATH", "")
    folders = [os.path.abspath(entry) for entry in listed.split(os.pathsep)] if listed else []
    for site in sites:
        folders += [site, *_named_in_pth_files(site)]
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _named_in_pth_files(site: str) -> list[str]:
    files = sorted(glob.glob(f"{glob.escape(site)}/*.pth"))
    return [folder for file in files for folder in folders_named_in(file)]


def folders_named_in(path: str) -> list[str]:
    """By a .pth file, or by the finder of an editable install. Any other file names none."""
    site, name = os.path.split(path)
    if re.fullmatch(r"__editable__.*finder\.py", name):
        mapping = re.search(r"(?m)^MAPPING\b.*", _text(path))
        return re.findall(r": '(/[^']+)'", mapping[0] if mapping else "")
    lines = map(str.rstrip, _text(path).splitlines() if name.endswith(".pth") else ())
    paths = (line for line in lines if line and not line.startswith(("#", "import ", "import\t")))
    return [os.path.normpath(os.path.join(site, each)) for each in paths]


def _text(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig", "surrogateescape") if os.path.isfile(path) else ""
    except OSError:
        return ""


def scan_the_rest(unit: Unit, installation: Installation) -> None:
    """Adds what Python would import and the unit lacks. What it holds is not read again."""
    scanner = Scanner(on_unit=None)
    if is_environment(installation.prefix):
        scanner.add_folders(unit, installation.prefix)
    scanner.add_folders(unit, *installation.editable_packages())
    for folder in installation.folders:
        inside = glob.escape(folder)
        if _SITE.fullmatch(folder) or glob.glob(f"{inside}/*.dist-info"):
            # Packages are shared between environments through links, which a scan does not follow.
            linked = [path for path in glob.glob(f"{inside}/*/") if os.path.islink(path[:-1])]
            scanner.add_folders(unit, folder, *(path[:-1] for path in linked))
            continue
        # Any other folder may be a whole home, so only what an egg's metadata names is read.
        for metadata in glob.glob(f"{inside}/*.egg-info/") + glob.glob(f"{inside}/EGG-INFO/"):
            names = filter(str.isidentifier, _text(f"{metadata}top_level.txt").split())
            packages = filter(os.path.isdir, (f"{folder}/{name}" for name in names))
            scanner.add_folders(unit, metadata[:-1], *packages)
