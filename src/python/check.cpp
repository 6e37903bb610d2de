// What Despina's own tests need of the checkers.

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "check/facts.h"
#include "despina/ir/text.h"
#include "python/bindings.h"

namespace despina::python {

void bind_check(nanobind::module_ module) {
  module.def("false_fact",
             [](const std::string& tiles, Grid grid, const std::vector<uint64_t>& arguments) {
               return check::false_fact(ir::parse(tiles), {.grid = grid, .arguments = arguments});
             });
}

}  // namespace despina::python
