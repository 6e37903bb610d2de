// The stages of compilation, the kernels that they end in, and the disk cache, for Python.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "backend/amd/code.h"
#include "backend/cpu/thread_count.h"
#include "backend/gpu_kernel.h"
#include "backend/nvidia/code.h"
#include "backend/program.h"
#include "backend/simulator/backend.h"
#include "check/simulate.h"
#include "compile/devices.h"
#include "despina/ir/text.h"
#include "gpu/index_costs.h"
#include "gpu/lower.h"
#include "python/bindings.h"
#include "python/bytes.h"
#include "python/gil.h"
#include "python/runtime_launcher.h"
#include "python/text.h"
#include "support/cache.h"
#include "support/files.h"

namespace despina::python {
namespace {

using analysis::Effects;
using backend::GpuKernel;
using backend::Kernel;
using backend::Program;
using SharedKernel = std::shared_ptr<Kernel>;

void warn_in_python(const KernelFault& fault) {
  const Locked locked;
  nb::list frames;
  for (const SourceFrame& frame : fault.frames) {
    frames.append(
        nb::make_tuple(decoded_path(frame.file), frame.function, frame.line, frame.column));
  }
  nb::module_::import_("despina.log").attr("warn_of_fault")(decoded_text(fault.what()), frames);
}

/// Given `overlapping`, all other pointers are taken to lie apart.
void construct_program(Program* self, ir::Function tiles, int num_warps, int num_stages,
                       int max_registers, bool fp_fusion, bool line_info, bool tensor_maps,
                       bool is_checked, std::optional<bool> persistent, bool wide_offsets,
                       bool adjust_warps, bool few_programs, bool split_programs, bool near_loads,
                       int num_ctas, int multicast,
                       const std::optional<std::vector<size_t>>& overlapping) {
  for (size_t i = 0; overlapping && i < tiles.parameters.size(); ++i) {
    tiles.parameters[i].is_apart = tiles.scalar(tiles.body.arguments[i]) == ir::Scalar::Ptr &&
                                   !std::ranges::binary_search(*overlapping, i);
  }
  new (self) Program(std::move(tiles),
                     {.num_warps = num_warps,
                      .num_stages = num_stages,
                      .max_registers = max_registers,
                      .fp_fusion = fp_fusion,
                      .line_info = line_info,
                      .tensor_maps = tensor_maps,
                      .persistent = persistent,
                      .wide_offsets = wide_offsets,
                      .adjust_warps = adjust_warps,
                      .few_programs = few_programs,
                      .split_programs = split_programs,
                      .near_loads = near_loads,
                      .num_ctas = num_ctas,
                      .multicast = multicast},
                     is_checked);
}

/// The lowering's remarks, and one for each buffer in shared memory.
nb::list remarks_on(const Program& program, std::string_view name, int ptx_limit) {
  const Target named = target_named(name);
  const Target target = named.capability != 0
                            ? backend::nvidia::usable_target(named.capability, ptx_limit)
                            : backend::amd::usable_target(name);
  gpu::Remarks remarks;
  const ir::Function optimised = program.optimised();
  const ir::Function threads = gpu::lower(optimised, target, program.options(), &remarks);
  std::ranges::copy(gpu::describe_indexing(program.tiles(), optimised, threads),
                    std::back_inserter(remarks));
  for (const ir::SharedBuffer& buffer : threads.buffers) {
    remarks.push_back({buffer.location, std::to_string(buffer.bytes) +
                                            " bytes of shared memory for " + buffer.purpose});
  }
  nb::list listed;
  for (const gpu::Remark& remark : remarks) {
    nb::list frames;
    for (const SourceFrame& frame : threads.frames(remark.location)) {
      frames.append(nb::make_tuple(decoded_path(frame.file), frame.line));
    }
    listed.append(nb::make_tuple(frames, decoded_text(remark.text)));
  }
  return listed;
}

void bind_program(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def("__init__", construct_program, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("digest", [](const Program& self) { return support::hex(self.digest()); })
      .def("effects", &Program::effects)
      .def("source",
           [](const Program& self) { return ir::print(self.tiles(), ir::Locations::Print); })
      .def("tiles", [](const Program& self) { return ir::print(self.tiles()); })
      .def(
          "optimised", [](const Program& self) { return ir::print(self.optimised()); },
          CompilingCall())
      .def(
          "threads",
          [](const Program& self, int capability, int ptx_limit) {
            return ir::print(self.threads(backend::nvidia::usable_target(capability, ptx_limit)));
          },
          CompilingCall())
      .def("remarks", remarks_on);
  module.def("parse_ir", [](const std::string& text) { return ir::parse(text); });
  module.attr("FEW_PROGRAMS") = kFewPrograms;
  module.attr("SIMULATED_MULTIPROCESSORS") = check::kSimulatedMultiprocessors;

  nb::class_<Effects>(module, "Effects")
      .def_ro("reads", &Effects::reads)
      .def_ro("writes", &Effects::writes)
      .def_ro("writes_elsewhere", &Effects::writes_elsewhere)
      .def_ro("minds_grid", &Effects::minds_grid)
      .def_ro("may_be_split", &Effects::may_be_split)
      .def_ro("write_count", &Effects::write_count);
}

/// (module, function, registers, spilled words, most threads). `context` is one of the device's.
nb::tuple load_on(const GpuKernel& kernel, int device, uintptr_t context) {
  const GpuKernel::Loaded* loaded = nullptr;
  {
    const Compiling compiling;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    loaded =
        &kernel.load_into(reinterpret_cast<backend::Context>(context), compile::gpu_at(device));
  }
  return nb::make_tuple(reinterpret_cast<uintptr_t>(loaded->module),
                        reinterpret_cast<uintptr_t>(loaded->function), loaded->registers,
                        loaded->spilled_words, loaded->max_threads);
}

SharedKernel kernel_for(const Program& program, std::string_view device) {
  return compile::device_named(device).kernel_of(program);
}

SharedKernel simulated_kernel(const Program& program, std::string gpu, bool poisons) {
  const compile::Device simulator{backend::simulator::make_backend(std::move(gpu), poisons)};
  return simulator.kernel_of(program);
}

SharedKernel interpreted_kernel(const Program& program, bool checked, bool warns) {
  const compile::Device interpreter{backend::simulator::make_interpreter(
      {.checked = checked, .warn = warns ? warn_in_python : nullptr, .advise = warn_in_python})};
  return interpreter.kernel_of(program);
}

std::string why_unavailable(std::string_view device) {
  return compile::device_named(device).unavailable_reason();
}

void bind_kernels(nb::module_& module) {
  const nb::class_<Kernel> base(module, "Kernel");
  nb::class_<GpuKernel, Kernel>(module, "GpuKernel").def("load", load_on);
  module.def("kernel_for", kernel_for, CompilingCall());
  module.def("simulated_kernel", simulated_kernel, CompilingCall());
  module.def("interpreted_kernel", interpreted_kernel);
  module.def("unavailable_reason", why_unavailable, CompilingCall());
  module.def("cpu_threads", backend::cpu::thread_count);
  module.def("shared_limit", [](std::string_view name) { return target_named(name).shared_limit; });
}

void bind_cache(nb::module_& module) {
  namespace cache = support::cache;
  const auto key_of = [](const std::string& name) { return support::Hasher().add(name).finish(); };
  module.def("build_id", [] { return support::hex(cache::key_for_this_build("id").finish()); });
  module.def("digest", [=](const std::string& text) { return support::hex(key_of(text)); });
  module.def("cache_directory", [] { return decoded_path(cache::directory()); });
  module.def("cache_load", [=](const std::string& name) -> nb::object {
    const std::optional<std::string> bytes = cache::load(key_of(name));
    if (!bytes) return nb::none();
    return nb::bytes(bytes->data(), bytes->size());
  });
  module.def("cache_misses", cache::misses);
  module.def("cache_store", [=](const std::string& name, const nb::bytes& bytes) {
    return cache::store(key_of(name), view_of(bytes));
  });
  module.def("publish_file", [](const nb::bytes& path, const nb::bytes& bytes) {
    return support::publish_file(path.c_str(), view_of(bytes));
  });
}

}  // namespace

void bind_runtime(nb::module_ module) {
  // Kernels live in modules' globals until the process ends, which is no leak.
  nb::set_leak_warnings(false);
  bind_program(module);
  bind_kernels(module);
  bind_cache(module);
  bind_launcher(module);
  bind_dispatcher(module);
  bind_gpus(module);
  bind_xla(module);
}

}  // namespace despina::python
