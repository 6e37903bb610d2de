"""Source trees that hold only pins, mirrors of what they name, and a loopback server."""

import contextlib
import http.server
import json
import threading
from urllib.parse import unquote

from toolchain_support import llvm_files, ptxas_script, tar_bytes, write, write_tree, zip_bytes

COMMIT = "5e5a22caf88ac1ccfa8dc5720295fdeba0ad9372"
LLVM = "llvm-5e5a22ca-ubuntu-x64.tar.gz"
NVCC = "cuda_nvcc-linux-x86_64-12.8.93-archive.tar.xz"


def make_checkout(root):
    """As of Triton 3.4, with fewer of NVIDIA's components."""
    files = {
        "setup.py": "",
        "cmake/llvm-hash.txt": f"\ufeff{COMMIT}\r\n",
        "cmake/json-version.txt": "v3.11.3\n",
        "cmake/nvidia-toolchain-version.json": json.dumps({"ptxas": "12.8.93"}),
    }
    return write_tree(root, files)


def llvm_archive(files=None):
    return tar_bytes(llvm_files("x86_64") | (files or {}), top="llvm-5e5a22ca-ubuntu-x64/")


def make_mirror(root):
    write(root / LLVM, llvm_archive())
    write(root / NVCC, tar_bytes({"bin/ptxas": ptxas_script("12.8.93")}, "xz", top="nvcc/"))
    write(root / "include.zip", zip_bytes({"include/nlohmann/json.hpp": "// json"}))
    return root


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, name = self.server, unquote(self.path[1:])
        server.requests.append((self.command, name, self.headers["Range"]))
        script = server.scripts.get(name, [])
        step = script.pop(0) if script else server.statuses.get(name)
        if self.command == "HEAD" and not server.knows_head:
            step = 501
        if isinstance(step, int) or not (server.folder / name).is_file():
            self.send_error(step or 404)
            return
        body = (server.folder / name).read_bytes()
        start = int(self.headers["Range"][6:].split("-")[0]) if self.headers["Range"] else 0
        # As at Azure, which holds Triton's LLVM.
        start = start if server.knows_ranges and self.headers["x-ms-version"] else 0
        if start and start >= len(body):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[start : start + 100] if step == "cut" else body[start:])


@contextlib.contextmanager
def serving(folder):
    """`statuses` fixes a file's answer; `scripts` lists its next ones, statuses or "cut"."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}"
        server.requests, server.statuses, server.scripts = [], {}, {}
        server.knows_head = server.knows_ranges = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
