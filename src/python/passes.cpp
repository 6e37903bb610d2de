// The compiler's passes one at a time, on IR as text.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <algorithm>

#include "backend/nvidia/code.h"
#include "backend/program.h"
#include "despina/ir/text.h"
#include "despina/ir/verify.h"
#include "emit/spirv.h"
#include "gpu/distribute/shared_access.h"
#include "gpu/lower.h"
#include "python/bindings.h"
#include "python/gil.h"

namespace despina::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

Target gpu_target(std::string_view name, int ptx_limit) {
  if (name == "opencl") return emit::spirv_target();
  const Target target = target_named(name);
  return target.capability != 0 ? backend::nvidia::usable_target(target.capability, ptx_limit)
                                : target;
}

void run_passes(ir::Function& function, const std::vector<std::string>& names,
                std::string_view target, int num_warps, int num_stages,
                std::optional<bool> persistent, bool adjust_warps, bool few_programs, int num_ctas,
                int multicast) {
  const Options options{.num_warps = num_warps,
                        .num_stages = num_stages,
                        .persistent = persistent,
                        .adjust_warps = adjust_warps,
                        .few_programs = few_programs,
                        .num_ctas = num_ctas,
                        .multicast = multicast};
  for (const std::string& name : names) {
    gpu::run_pass(name, function, gpu_target(target, 0), options);
    ir::verify(function, name);
  }
}

std::string scheduled(const backend::Program& program, std::string_view target, int ptx_limit) {
  return ir::print(
      gpu::schedule(program.optimised(), gpu_target(target, ptx_limit), program.options()));
}

/// Of plain accesses. `lanes` gives the flat bit of each lane bit, and `offsets` that of each flat
/// bit in bytes; each padding is the log2 of an interval and the bytes after it.
int bank_conflicts(int element_bits, const std::vector<int8_t>& lanes, uint32_t registers,
                   const std::vector<uint32_t>& offsets,
                   const std::vector<std::pair<int, int>>& paddings, uint32_t widest) {
  ensure(lanes.size() <= ir::kMaxThreadBits && offsets.size() <= ir::kMaxFlatBits,
         "a layout has too many bits");
  ir::Layout layout;
  std::ranges::copy(lanes, layout.thread.begin());
  layout.registers = registers;
  gpu::SharedTile tile{.element = ir::integer_of_width(element_bits), .widest = widest};
  std::ranges::copy(offsets, tile.layout.offset.begin());
  for (const auto& [shift, bytes] : paddings) tile.paddings.push_back({shift, bytes});
  return gpu::bank_conflicts(tile, layout, false);
}

}  // namespace

void bind_passes(nb::module_ module) {
  const Options usual;
  module.def("names", gpu::pass_names);
  module.def("run", run_passes, "function"_a, "names"_a, "target"_a = "sm_90",
             "num_warps"_a = usual.num_warps, "num_stages"_a = usual.num_stages,
             "persistent"_a = nb::none(), "adjust_warps"_a = usual.adjust_warps,
             "few_programs"_a = usual.few_programs, "num_ctas"_a = usual.num_ctas,
             "multicast"_a = usual.multicast);
  module.def("text", [](const ir::Function& function) {
    return ir::print(function, ir::Locations::Print);
  });
  module.def("bank_conflicts", bank_conflicts);
  module.def("scheduled", scheduled, CompilingCall());
}

}  // namespace despina::python
