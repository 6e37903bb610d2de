"""Small stand-ins for the libraries and packages of a GPU stack. They really load."""

import struct
import sysconfig
import tempfile
from pathlib import Path

from toolchain_support import library, package, write

EXTENSION = sysconfig.get_config_var("EXT_SUFFIX")
DRIVER = """
int cuInit(unsigned flags) { return %d; }
int cuDriverGetVersion(int* version) { *version = %d; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name, int size, int device) { name[0] = 'G'; return 0; }
int cuDeviceGetAttribute(int* out, int what, int gpu) { *out = what == 75 ? %d : %d; return 0; }
"""


def driver(cuda=12040, capability=(9, 0), status=0):
    return library(DRIVER % (status, cuda, *capability), "-Wl,-soname,libcuda.so.1")


def install_driver(machine, folder="drivers", cached=True, **traits):
    path = write(machine.root / folder / "libcuda.so.1", driver(**traits))
    write(machine.root / "dev/nvidiactl")
    if cached:
        write_loader_cache(machine, f"/{folder}/libcuda.so.1")
    return path


def write_loader_cache(machine, *paths):
    start = 48 + 24 * len(paths)
    entries, strings = b"", b""
    for path in paths:
        name = path.rpartition("/")[2]
        at = start + len(strings)
        entries += struct.pack("iII12x", 0x303, at, at + len(name) + 1)
        strings += f"{name}\0{path}\0".encode()
    header = struct.pack("20sII20x", b"glibc-ld.so.cache1.1", len(paths), len(strings))
    write(machine.root / "etc/ld.so.cache", header + entries + strings)


def shared(soname, defines="", uses="", needs=(), *, rpath="", runpath="", version="", more=""):
    """`defines` and `uses` name functions. Search paths start from the library's own folder."""
    source = "".join(f"void {name}(void) {{}}" for name in defines.split()) + more
    source += "".join(f"void {name}(void); void* to_{name} = {name};" for name in uses.split())
    flags = ["-nostdlib", "-w", "-fno-builtin", f"-Wl,-soname,{soname}", "-Wl,--no-as-needed"]
    for folders, tags in ((rpath, "disable"), (runpath, "enable")):
        flags += [f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/{each}" for each in folders.split()]
    with tempfile.TemporaryDirectory() as folder:
        flags += [str(write(Path(folder, f"{n}.so"), each)) for n, each in enumerate(needs)]
        script = f"{version} {{ global: *; }};" if version else ""
        return library(source, *flags, symbol_versions=script)


def extension(name, uses="", needs=(), **search):
    """Python can import it, as an empty module."""
    source = f"""void* PyModuleDef_Init(void*);
static struct {{ long base[5]; const char* name; long rest[7]; }} definition = {{{{1}}, "{name}"}};
void* PyInit_{name}(void) {{ return PyModuleDef_Init(&definition); }}"""
    return shared(f"{name}.so", "", uses, needs, more=source, **search)


def opening(*paths, mode="RTLD_LOCAL"):
    """An __init__.py that opens libraries, named from its own folder."""
    lines = [f"ctypes.CDLL(__path__[0] + '/{path}', ctypes.{mode})" for path in paths]
    return "\n".join(["import ctypes", *lines, ""])


def torch(libraries, version="2.5.1", cuda="12.4", code="", requires=()):
    """Importing it opens the first of the libraries."""
    files = {f"torch/lib/{name}": contents for name, contents in libraries.items()}
    files["torch/__init__.py"] = opening(*(f"lib/{name}" for name in list(libraries)[:1])) + code
    files["torch/version.py"] = f"__version__ = {version!r}\ncuda = {cuda!r}\n"
    return package("torch", version, files, requires=requires)


def editable(name, version, checkout):
    """setuptools appends a finder, which is asked only after the folders on the path."""
    finder = f"""import importlib.machinery, sys
MAPPING = {{{name!r}: '{checkout}/{name}'}}
class Finder:
    def find_spec(name, path, target=None):
        if name in MAPPING:
            return importlib.machinery.PathFinder.find_spec(name, ['{checkout}'])
sys.meta_path.append(Finder)
"""
    files = {f"__editable___{name}_finder.py": finder}
    files[f"__editable__.{name}.pth"] = f"import __editable___{name}_finder"
    return package(name, version, files) | {f"{name}-{version}.dist-info/top_level.txt": name}


def nvidia(name, version, libraries, suffix="cu12"):
    files = {f"nvidia/{name}/lib/{file}": contents for file, contents in libraries.items()}
    return package(f"nvidia-{name}-{suffix}", version, files)


def fat_binary(*targets):
    """C for a library with one source file's kernels, such as ("sm_90a", "compute_90")."""
    entries = b""
    for target in targets:
        kind, _, name = target.partition("_")
        flags = {"a": 1 << 20, "f": 1 << 21}.get(name[-1], 0)
        fields = (1 if kind == "compute" else 2, 64, 8, 4, 8, int(name.rstrip("af")), flags)
        entries += struct.pack("<H2xIQ8xHHI8xQ24x", *fields)
    contents = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries
    numbers = ",".join(map(str, contents))
    attributes = '__attribute__((section(".nv_fatbin"), used, aligned(8)))'
    return f"static const unsigned char {attributes} fat_{'_'.join(targets)}[] = {{{numbers}}};"


def names(outcome, culprit):
    """The rules of the faults that name the culprit."""
    faults = [each for each in outcome.findings if each["severity"] != "info"]
    return sorted({each["rule"] for each in faults if culprit in each["message"]})
