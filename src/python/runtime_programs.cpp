// The stages of compilation, the kernels that they end in, and the disk cache, for Python.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "cpu/abi.h"
#include "cpu/image.h"
#include "cpu/kernel.h"
#include "despina/ir/text.h"
#include "gpu/lower.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/runtime_launcher.h"
#include "python/text.h"
#include "runtime/assembler.h"
#include "runtime/cache.h"
#include "runtime/cuda_kernel.h"
#include "runtime/files.h"
#include "toolchain/find.h"

namespace despina::python {
namespace {

using runtime::CudaKernel;
using runtime::Effects;
using runtime::GpuCode;
using runtime::Kernel;
using runtime::Program;
using SharedKernel = std::shared_ptr<Kernel>;

std::string_view view_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

/// Runs `make` while other Python threads go on, and gives its text as bytes.
nb::bytes unlocked_bytes(const std::function<std::string()>& make) {
  std::string text;
  {
    const Compiling compiling;
    text = make();
  }
  return nb::bytes(text.data(), text.size());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const runtime::AssemblyError& error) {
    const nb::object type = nb::module_::import_("despina.errors").attr("PTXASError");
    PyErr_Format(type.ptr(), "%s", error.what());
  }
}

void warn_in_python(const KernelFault& fault) {
  const Locked locked;
  nb::list frames;
  for (const SourceFrame& frame : fault.frames) {
    frames.append(
        nb::make_tuple(decoded_path(frame.file), frame.function, frame.line, frame.column));
  }
  nb::module_::import_("despina.runtime.log")
      .attr("warn_of_fault")(decoded_text(fault.what()), frames);
}

/// Given `overlapping`, all other pointers are taken to lie apart.
void construct_program(Program* self, ir::Function tiles, int num_warps, int num_stages,
                       int max_registers, bool fp_fusion, bool line_info, bool tensor_maps,
                       std::optional<bool> persistent, bool wide_offsets,
                       const std::optional<std::vector<size_t>>& overlapping) {
  for (size_t i = 0; overlapping && i < tiles.parameters.size(); ++i) {
    tiles.parameters[i].is_apart = tiles.scalar(tiles.body.arguments[i]) == ir::Scalar::Ptr &&
                                   !std::ranges::binary_search(*overlapping, i);
  }
  new (self) Program(std::move(tiles), {.num_warps = num_warps,
                                        .num_stages = num_stages,
                                        .max_registers = max_registers,
                                        .fp_fusion = fp_fusion,
                                        .line_info = line_info,
                                        .tensor_maps = tensor_maps,
                                        .persistent = persistent,
                                        .wide_offsets = wide_offsets});
}

/// (scratch bytes, work, waits, sites), where a site is (operation, text, scalar types).
nb::tuple manifest_of(const std::string& llvm, const cpu::Target& target) {
  const cpu::Image image(cpu::assemble(llvm, target));
  const auto manifest = cpu::Manifest::decode(image.symbol(cpu::kManifestSymbol));
  nb::list sites;
  for (const cpu::Site& site : manifest.sites) {
    nb::list scalars;
    for (const ir::Scalar scalar : site.scalars) scalars.append(ir::name_of(scalar));
    sites.append(nb::make_tuple(ir::info(site.code).mnemonic, site.text, scalars));
  }
  return nb::make_tuple(manifest.scratch_bytes, manifest.work, manifest.waits, sites);
}

/// (name, assembly, manifest) for each family of this machine's architecture, the best first.
nb::list cpu_listings(const Program& program) {
  const ir::Function optimised = program.optimised();
  nb::list listings;
  for (const cpu::Target& target : cpu::targets()) {
    if (target.triple != cpu::host_target().triple) continue;
    const std::string llvm = cpu::emit_llvm(optimised, program.options(), target);
    listings.append(nb::make_tuple(target.name, cpu::assembly_listing(llvm, target),
                                   manifest_of(llvm, target)));
  }
  return listings;
}

/// The lowering's remarks, and one for each buffer in shared memory.
nb::list remarks_on(const Program& program, int capability, int ptx_limit) {
  gpu::Remarks remarks;
  const ir::Function threads = gpu::lower(program.optimised(), nvidia_target(capability, ptx_limit),
                                          program.options(), &remarks);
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
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none())
      .def_prop_ro("digest", [](const Program& self) { return runtime::hex(self.digest()); })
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
            return ir::print(self.threads(nvidia_target(capability, ptx_limit)));
          },
          CompilingCall())
      .def("remarks", remarks_on)
      .def("gpu_code", &Program::gpu_code, CompilingCall())
      .def("llvm", &Program::llvm, CompilingCall())
      .def(
          "cpu_listing", [](const Program& self) { return cpu::assembly_listing(self.llvm()); },
          CompilingCall())
      .def("cpu_object",
           [](const Program& self) { return unlocked_bytes([&] { return self.cpu_object(); }); });
  module.def("cpu_listings", cpu_listings);
  module.def("parse_ir", [](const std::string& text) { return ir::parse(text); });

  nb::class_<Effects>(module, "Effects")
      .def_ro("reads", &Effects::reads)
      .def_ro("writes", &Effects::writes)
      .def_ro("writes_elsewhere", &Effects::writes_elsewhere)
      .def_ro("write_count", &Effects::write_count);
}

void bind_gpu_code(nb::module_& module) {
  nb::class_<GpuCode>(module, "GpuCode")
      .def(nb::init<const GpuCode&>())
      .def_rw("ptx", &GpuCode::ptx)
      .def_rw("entry", &GpuCode::entry)
      .def_rw("is_persistent", &GpuCode::is_persistent)
      .def_ro("architecture", &GpuCode::architecture)
      .def_prop_ro("tensor_map_count", [](const GpuCode& self) { return self.tensor_maps.size(); })
      .def_ro("threads", &GpuCode::threads)
      .def_rw("shared_bytes", &GpuCode::shared_bytes)
      .def_prop_ro("ptx_bytes", [](const GpuCode& self) { return self.ptx.size(); })
      .def("ptxas_report", runtime::ptxas_report, CompilingCall())
      .def("has_ptxas", runtime::has_ptxas_for, CompilingCall())
      .def("cubin",
           [](const GpuCode& self) { return unlocked_bytes([&] { return runtime::cubin(self); }); })
      .def("__getstate__",
           [](const GpuCode& self) { return unlocked_bytes([&] { return self.serialise(); }); })
      .def("__setstate__", [](GpuCode* self, const nb::bytes& state) {
        new (self) GpuCode(GpuCode::deserialise(view_of(state)));
      });
  module.def("ptx_limit", runtime::ptx_limit, CompilingCall());
  module.def(
      "find_ptxas",
      [](const std::string& architecture) {
        const toolchain::Search search = toolchain::find_ptxas(architecture);
        return search.winner() != nullptr ? search.winner()->path : "";
      },
      CompilingCall());
  module.def("shared_limit", [](std::string_view name) { return target_named(name).shared_limit; });
}

/// (module, function, registers, spilled words, most threads). `context` is one of the device's.
nb::tuple load_on(const CudaKernel& kernel, int device, uintptr_t context) {
  const CudaKernel::Loaded* loaded = nullptr;
  {
    const Compiling compiling;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    loaded = &kernel.load(device, reinterpret_cast<runtime::cuda::Context>(context));
  }
  return nb::make_tuple(reinterpret_cast<uintptr_t>(loaded->module),
                        reinterpret_cast<uintptr_t>(loaded->function), loaded->registers,
                        loaded->spilled_words, loaded->max_threads);
}

void bind_kernels(nb::module_& module) {
  const nb::class_<Kernel> base(module, "Kernel");
  nb::class_<CudaKernel, Kernel>(module, "CudaKernel")
      .def("__init__",
           [](CudaKernel* self, const GpuCode& code, bool cooperative, bool dependent,
              const nb::bytes& image) {
             new (self) CudaKernel(code, {cooperative, dependent}, std::string(view_of(image)));
           })
      .def("__init__",
           [](CudaKernel* self, const runtime::AmdCode& code, bool cooperative, bool dependent,
              const nb::bytes& object) {
             runtime::AmdCode whole = code;
             whole.object = view_of(object);
             new (self) CudaKernel(whole, {cooperative, dependent});
           })
      .def("load", load_on);
  module.def("cpu_kernel", [](const nb::bytes& object) -> SharedKernel {
    return runtime::cpu_kernel(view_of(object));
  });
  module.def(
      "simulated_kernel",
      [](const Program& program, std::string_view gpu) -> SharedKernel {
        return runtime::simulated_kernel(program, target_named(gpu));
      },
      CompilingCall());
  module.def("interpreted_kernel",
             [](const Program& program, bool checked, bool warns) -> SharedKernel {
               return runtime::interpreted_kernel(program, checked,
                                                  warns ? warn_in_python : nullptr, warn_in_python);
             });
  module.def("cpu_unavailable_reason", cpu::unavailable_reason, CompilingCall());
  module.def("cpu_key", cpu::host_key, CompilingCall());
  module.def("cpu_threads", cpu::thread_count);
}

void bind_cache(nb::module_& module) {
  namespace cache = runtime::cache;
  const auto key_of = [](const std::string& name) { return runtime::Hasher().add(name).finish(); };
  module.def("build_id", [] { return runtime::hex(cache::key_for_this_build("id").finish()); });
  module.def("digest", [=](const std::string& text) { return runtime::hex(key_of(text)); });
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
    return runtime::publish_file(path.c_str(), view_of(bytes));
  });
}

}  // namespace

void bind_runtime(nb::module_ module) {
  // Kernels live in modules' globals until the process ends, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_program(module);
  bind_gpu_code(module);
  bind_kernels(module);
  bind_cache(module);
  bind_launcher(module);
  bind_dispatcher(module);
  bind_cuda(module);
  bind_xla(module);
}

}  // namespace despina::python
