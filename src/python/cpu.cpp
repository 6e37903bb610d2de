// The CPU back end: any processor's code, from any machine, and the threads that run it.

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "backend/cpu/image.h"
#include "backend/cpu/kernel.h"
#include "backend/cpu/llvm.h"
#include "backend/cpu/thread_count.h"
#include "cpu/abi.h"
#include "cpu/lower.h"
#include "python/bindings.h"
#include "python/bytes.h"

namespace despina::python {

namespace nb = nanobind;

namespace {

namespace host = backend::cpu;

std::string emit_for(const backend::Program& program, const std::string& target) {
  return host::llvm_of(program, cpu::target_named(target));
}

nb::bytes assemble(const std::string& llvm, const std::string& target) {
  return unlocked_bytes([&] { return host::assemble(llvm, cpu::target_named(target)); });
}

void launch(const nb::bytes& object, const Grid& grid, const std::vector<uint64_t>& arguments) {
  const host::CpuKernel kernel(view_of(object));
  const Unlocked unlocked;
  kernel.launch({{.grid = grid, .arguments = arguments}});
}

/// (scratch bytes, work, waits, sites), where a site is (operation, text, scalar types).
nb::tuple manifest_of(const std::string& llvm, const cpu::Target& target) {
  const host::Image image(host::assemble(llvm, target));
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
nb::list cpu_listings(const backend::Program& program) {
  const ir::Function optimised = program.optimised();
  nb::list listings;
  for (const cpu::Target& target : cpu::targets()) {
    if (target.triple != cpu::host_target().triple) continue;
    const std::string llvm = cpu::emit_llvm(optimised, program.options(), target);
    listings.append(nb::make_tuple(target.name, host::assembly_listing(llvm, target),
                                   manifest_of(llvm, target)));
  }
  return listings;
}

}  // namespace

void bind_cpu(nb::module_ module) {
  module.def("runs_here",
             [](const std::string& target) { return cpu::runs_here(cpu::target_named(target)); });
  module.def("emit", emit_for, CompilingCall());
  module.def("assemble", assemble);
  const auto listing = [](const std::string& llvm, const std::string& target) {
    return host::assembly_listing(llvm, cpu::target_named(target));
  };
  module.def("listing", listing, CompilingCall());
  module.def("listings", cpu_listings);
  module.def("host_target", [] { return cpu::host_target().name; });
  module.def(
      "key", [] { return host::code_key(cpu::host_target()); }, CompilingCall());
  module.def("object", [](const backend::Program& program) {
    return unlocked_bytes([&] { return host::object_of(program, cpu::host_target()); });
  });
  module.def("kernel", [](const nb::bytes& object) -> std::shared_ptr<backend::Kernel> {
    return std::make_shared<host::CpuKernel>(view_of(object));
  });
  module.def("launch", launch);
  module.def("set_threads", host::set_thread_count);
  module.def("cgroup_processors", host::cgroup_processors);
}

}  // namespace despina::python
