// The replay of the loader, and what else the checker asks of a single library.

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

#include "python/toolchain_records.h"
#include "toolchain/cuda_releases.h"
#include "toolchain/inspect/gpu_code.h"
#include "toolchain/load/link_map.h"

namespace despina::python::records {
namespace {

using namespace toolchain;

nb::tuple place_to_python(const Place& place) {
  return nb::make_tuple(to_python(place.path), to_python(place.origin));
}

nb::list failures_to_python(const LoadFailures& failures) {
  nb::list rows;
  for (const LoadFailure& each : failures) {
    rows.append(nb::make_tuple(static_cast<int>(each.kind), to_python(each.requester),
                               to_python(each.name), place_to_python(each.winner),
                               place_to_python(each.rival), to_python(each.detail),
                               to_python(each.symbols), to_python(each.dependencies)));
  }
  return rows;
}

/// Holds what the link maps of one machine share.
struct Loader {
  std::shared_ptr<Libraries> libraries = std::make_shared<Libraries>();

  /// Each of `spares` is a name and a path.
  Loader(nb::handle environment, nb::handle spares, bool trusts_driver) {
    libraries->environment = environment_from({environment});
    for (const nb::handle spare : spares) {
      const Strings pair = texts(spare);
      libraries->spares.emplace(pair.at(0), pair.at(1));
    }
    if (trusts_driver) libraries->trusts_driver = Libraries::Driver::kAlways;
  }

  /// Those of the symbols that the file does not define.
  nb::list lacks(nb::handle path, nb::handle symbols) const {
    const Image* image = libraries->at(text(path));
    Strings names = texts(symbols);
    std::erase_if(names, [image](const std::string& name) {
      return image != nullptr && image->defines({.hash = symbol_hash(name)});
    });
    return to_python(names);
  }

  /// (its loader, whether it wants an executable stack), or None if it is no program for here.
  nb::object program(nb::handle path) const {
    const Image* image = libraries->at(text(path));
    if (image == nullptr || !image->is_program) return nb::none();
    return nb::make_tuple(to_python(image->requests.interpreter), image->requests.executable_stack);
  }
};

/// For each set of code: how many fat binaries hold it, and (capability, suffix, the first CUDA
/// release that reads it if it is PTX).
nb::list gpu_code_of(nb::handle path) {
  nb::list rows;
  try {
    const OpenFile file(text(path));
    for (const auto& [codes, count] : gpu_code_in(ElfFile(file.bytes()))) {
      nb::list listed;
      for (const GpuCode& code : codes) {
        const std::string suffix(code.suffix != 0 ? 1 : 0, code.suffix);
        const std::string reader = code.ptx.known() ? first_cuda_with_ptx(code.ptx).str() : "";
        listed.append(nb::make_tuple(code.capability, to_python(suffix), to_python(reader)));
      }
      rows.append(nb::make_tuple(count, listed));
    }
  } catch (const BadFile&) {
    return {};
  }
  return rows;
}

bool exports(nb::handle path, nb::handle symbol) {
  try {
    const OpenFile file(text(path));
    return ElfFile(file.bytes()).exports(text(symbol));
  } catch (const BadFile&) {
    return false;
  }
}

nb::object demangle(nb::handle symbol) {
  const std::string name = text(symbol);
  const std::unique_ptr<char, void (*)(void*)> plain(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                             : nullptr,
      std::free);
  return to_python(plain ? plain.get() : name);
}

}  // namespace

void bind_loading(nb::module_& module) {
  nb::class_<LinkMap>(module, "LinkMap")
      .def("start", [](LinkMap& self,
                       nb::handle path) { return failures_to_python(self.start(text(path))); })
      .def("open", [](LinkMap& self, nb::handle name,
                      bool global) { return failures_to_python(self.open(text(name), global)); })
      .def("reach",
           [](const LinkMap& self, nb::handle path) { return to_python(self.reach(text(path))); })
      .def("fork", [](const LinkMap& self) { return self; })
      .def("loaded", [](const LinkMap& self) {
        nb::list places;
        for (const Place& place : self.loaded()) places.append(place_to_python(place));
        return places;
      });
  nb::class_<Loader>(module, "Loader")
      .def(nb::init<nb::handle, nb::handle, bool>())
      .def("new_process", [](const Loader& self) { return LinkMap(self.libraries); })
      .def("lacks", &Loader::lacks)
      .def("program", &Loader::program);
  module.def("gpu_code", gpu_code_of);
  module.def("exports", exports);
  module.def("demangle", demangle);
}

}  // namespace despina::python::records
