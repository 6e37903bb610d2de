#pragma once

#include <nanobind/nanobind.h>

namespace despina::python {

// Each area of the extension fills a submodule of its own.

void bind_ir(nanobind::module_ module);
void bind_front(nanobind::module_ module);
void bind_cpu(nanobind::module_ module);
void bind_check(nanobind::module_ module);
void bind_debugging(nanobind::module_ module);
void bind_runtime(nanobind::module_ module);
void bind_threads(nanobind::module_ module);
void bind_passes(nanobind::module_ module);
void bind_opencl(nanobind::module_ module);
void bind_tensor_maps(nanobind::module_ module);
void bind_nvidia(nanobind::module_ module);
void bind_amd(nanobind::module_ module);
void bind_toolchain(nanobind::module_ module);

}  // namespace despina::python
