#pragma once

#include <nanobind/nanobind.h>

namespace despina::python {

// Each area of the extension fills a submodule of its own.

}  // namespace despina::python
