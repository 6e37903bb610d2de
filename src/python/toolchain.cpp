// Here the checker's records become the structs that rules read.

#include <nanobind/stl/string_view.h>

#include <unordered_map>

#include "backend/cpu/llvm.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/toolchain_records.h"
#include "support/cache.h"
#include "target/target.h"
#include "toolchain/cuda_releases.h"
#include "toolchain/inspect/store.h"
#include "toolchain/paths.h"
#include "toolchain/ptxas.h"
#include "toolchain/rules/rules.h"

namespace despina::python {
namespace records {
namespace {

using namespace toolchain;

FileOrigin origin_from(Record record) {
  return {record["path"], record.number("container"), record.flag("executable"),
          record.flag("borrowed")};
}

Package package_from(Record record) {
  return {.name = record["name"],
          .version = record["version"],
          .path = record["path"],
          .size = record.number("size"),
          .platforms = record.list("platforms"),
          .requirements = record.list("required_names"),
          .tools = record.list("tools")};
}

/// Each of `entries` is (path, size, deriver, references). Paths go by their base names, which is
/// all that the newest formats give. Returns how many references lead to no entry.
size_t set_store_closure(Inventory& inventory, const nb::list& entries) {
  Closure& closure = inventory.store_closure = {};
  for (const nb::handle entry : entries) {
    Node node{.path = text(nb::object(entry[0])),
              .deriver = text(nb::object(entry[2])),
              .size = nb::cast<uint64_t>(entry[1])};
    node.label = store_label(node.path);
    closure.nodes.push_back(std::move(node));
  }
  std::unordered_map<std::string_view, NodeId> ids(closure.nodes.size());
  for (NodeId id = 0; id < std::ssize(closure.nodes); ++id)
    ids.emplace(base_name(closure.nodes[id].path), id);
  size_t unlisted = 0;
  for (NodeId id = 0; id < std::ssize(closure.nodes); ++id) {
    const nb::object references = entries[id][3];
    for (const nb::handle reference : references) {
      const auto found = ids.find(base_name(nb::cast<std::string_view>(reference)));
      if (found == ids.end()) {
        ++unlisted;
      } else if (found->second != id) {
        closure.nodes[id].references.push_back(found->second);
      }
    }
  }
  return unlisted;
}

Destination destination_from(Record record) {
  Destination destination{.platform = Platform::in_name(record["platform"]),
                          .is_here = record.flag("is_here"),
                          .has_executable_stack = record.flag("has_executable_stack"),
                          .gpus = record.list("gpus")};
  if (record.version("glibc").known()) destination.platform.glibc = record.version("glibc");
  if (const std::string ptxas = record["ptxas"]; !ptxas.empty()) {
    destination.ptxas = record.flag("may_run_ptxas") ? probe_ptxas(ptxas) : read_ptxas(ptxas);
  }
  destination.set_driver(record.version("driver"), record.version("driver_cuda"));
  return destination;
}

Host host_from(Record record) {
  Host host{.has_gpu_device = record.flag("has_gpu_device"),
            .driver_fault = record["driver_fault"],
            .hip_fault = record["hip_fault"],
            .unsupported_amd_gpus = record.list("unsupported_amd_gpus"),
            .opencl_fault = record["opencl_fault"],
            .opencl_crash = record["opencl_crash"]};
  for (const nb::handle item : record.get("caches")) {
    const Record cache{item};
    host.caches.push_back({cache["user"], cache["path"], cache["write_fault"], cache["file_system"],
                           cache.flag("noexec"), cache.list("debris")});
  }
  return host;
}

Download download_from(Record record) {
  return {.name = record["name"],
          .platforms = record.list("platforms"),
          .url = record["url"],
          .location = record["location"],
          .availability = static_cast<Availability>(record.number("availability")),
          .evidence = record["evidence"],
          .store_is_retired = record.flag("store_is_retired"),
          .switched_off_by = record["switched_off_by"],
          .workaround = record["workaround"]};
}

nb::list check(const Inventory& inventory, nb::handle destination, nb::handle environment,
               const Survey* survey, nb::handle host, nb::handle downloads) {
  Facts facts{
      .inventory = inventory, .destination = destination_from({destination}), .survey = survey};
  std::optional<Environment> variables;
  std::optional<Host> machine;
  if (!environment.is_none())
    facts.environment = &variables.emplace(environment_from({environment}));
  if (!host.is_none()) facts.host = &machine.emplace(host_from({host}));
  for (const nb::handle download : downloads) facts.downloads.push_back(download_from({download}));
  nb::list findings;
  for (const Finding& finding : apply_rules(facts)) {
    findings.append(nb::make_tuple(to_python(finding.rule), static_cast<int>(finding.severity),
                                   to_python(finding.message), to_python(finding.paths),
                                   to_python(finding.fix)));
  }
  return findings;
}

nb::list candidates_of(const Search& search) {
  nb::list candidates;
  for (const Candidate& each : search.candidates) {
    candidates.append(nb::make_tuple(to_python(each.path), to_python(each.origin),
                                     to_python(each.why_lost),
                                     to_python(each.version.known() ? each.version.str() : "")));
  }
  return candidates;
}

size_t add_container(Inventory& inventory, nb::handle path, nb::handle names, nb::handle project) {
  Container container{.path = text(path), .project = text(project)};
  for (const std::string& name : texts(names)) {
    if (container.claim.machine == Machine::kOther) container.claim = Platform::in_name(name);
  }
  inventory.containers.push_back(std::move(container));
  return inventory.containers.size() - 1;
}

void add_file(Inventory& inventory, nb::handle record, int descriptor, bool deep) {
  const FileOrigin origin = origin_from({record});
  const Compiling compiling;
  inventory.add_file(origin, FileRange(descriptor), deep ? Depth::kConstants : Depth::kSymbols);
}

nb::list clashes_in(const Inventory& inventory) {
  nb::list clashes;
  for (const LlvmClash& clash : llvm_clashes(inventory)) {
    clashes.append(to_python(Strings{clash.first->path, clash.second->path, clash.example}));
  }
  return clashes;
}

/// The fields of a NativeFile, for each ELF file that the loader handles.
nb::list linked_files(const Inventory& inventory) {
  nb::list rows;
  for (const BinaryFile& file : inventory.binaries) {
    if (!file.is_library && !file.is_linked_program) continue;
    if (file.code[0].platform.machine != host_machine()) continue;
    rows.append(nb::make_tuple(to_python(file.path), file.is_library,
                               to_python(file.linkage.soname), to_python(file.linkage.needed),
                               !file.linkage.rpath.empty() && !file.linkage.has_runpath));
  }
  return rows;
}

/// The driver's name and its CUDA release, which is empty if the driver is not known.
nb::tuple describe_driver(nb::handle record) {
  Destination destination;
  destination.set_driver(Record{record}.version("driver"), Record{record}.version("driver_cuda"));
  const Version cuda = destination.driver_cuda;
  return nb::make_tuple(to_python(destination.driver_name),
                        to_python(cuda.known() ? cuda.str() : ""));
}

nb::list finish_store_closure(Inventory& inventory) {
  mark_propagated_inputs(inventory.store_closure);
  nb::list paths;
  for (const Node& node : inventory.store_closure.nodes) paths.append(to_python(node.path));
  return paths;
}

void bind_inventory(nb::module_& module) {
  nb::class_<Inventory>(module, "Inventory")
      .def(nb::init<>())
      .def("add_container", add_container)
      .def("add_file", add_file)
      .def("add_name", [](Inventory& self, nb::handle path) { self.add_name(text(path)); })
      .def("add_alias",
           [](Inventory& self, nb::handle origin, nb::handle target) {
             self.add_alias(origin_from({origin}), text(target));
           })
      .def("add_broken_link",
           [](Inventory& self, nb::handle path, nb::handle fault) {
             self.add_broken_link(text(path), text(fault));
           })
      .def("add_problem",
           [](Inventory& self, nb::handle path, nb::handle fault) {
             self.problems.push_back({text(path), text(fault)});
           })
      .def("add_package",
           [](Inventory& self, nb::handle package) {
             self.packages.push_back(package_from({package}));
           })
      .def("set_store_closure", set_store_closure)
      .def("scan_store_closure",
           [](Inventory& self, nb::handle path) {
             self.store_closure = scan_store_closure(text(path));
           })
      .def("finish_store_closure", finish_store_closure)
      .def("linked_files", linked_files)
      .def("llvm_clashes", clashes_in)
      .def("why",
           [](const Inventory& self, nb::handle name) {
             return to_python(explain_why(self.dependencies(), text(name)));
           })
      .def("tree", [](const Inventory& self) { return to_python(draw_tree(self.dependencies())); })
      .def("dot", [](const Inventory& self) { return to_python(draw_dot(self.dependencies())); });
  module.def("wants_contents", [](nb::handle path, const nb::bytes& head) {
    return Inventory::wants_contents(text(path), std::string_view(head.c_str(), head.size()));
  });
  module.def("is_tool_name", [](nb::handle name) { return is_tool_name(text(name)); });
  module.def("platform_in_name", [](nb::handle name) {
    const Platform platform = Platform::in_name(text(name));
    return nb::make_tuple(platform.machine != Machine::kOther, platform.system != System::kUnknown);
  });
}

nb::list choices_of(const Survey& survey) {
  nb::list choices;
  for (const auto& [user, search] : survey.choices) {
    choices.append(nb::make_tuple(to_python(user), to_python(search.tool), candidates_of(search),
                                  to_python(search.remedy)));
  }
  return choices;
}

Survey survey(nb::handle record, std::string_view target, nb::handle amd_processors) {
  const Environment environment = environment_from({record});
  Strings processors = texts(amd_processors);
  const Compiling compiling;
  return survey_machine(environment, backend::cpu::llvm_needs(), target, std::move(processors));
}

nb::object why_unsupported(std::string_view amd_processor) {
  try {
    amd_target(amd_processor);
    return to_python("");
  } catch (const CompileError& error) {
    return to_python(error.what());
  }
}

void bind_survey(nb::module_& module) {
  nb::class_<Survey>(module, "Survey")
      .def("choices", choices_of)
      .def("triton_version",
           [](const Survey& self) { return to_python(self.triton_version.str()); })
      .def("triton_folder", [](const Survey& self) { return to_python(self.triton_folder); });
  module.def("survey", survey);
  module.def("read_frameworks", [](nb::handle record) {
    Environment environment = environment_from({record});
    environment.runs_nothing = true;
    return survey_frameworks(std::move(environment));
  });
  module.def("find_libcuda", [](nb::handle environment) {
    return candidates_of(find_libcuda(environment_from({environment})));
  });
  module.def("find_hip", [](nb::handle environment) {
    return candidates_of(find_hip(environment_from({environment})));
  });
  module.def("why_unsupported", why_unsupported);
  module.def("cache_directory", [] { return to_python(support::cache::directory()); });
}

/// `sys.path` may hold things other than text, and its empty entry means the working directory.
void share_python_folders() {
  const nb::module_ sys = nb::module_::import_("sys");
  Strings folders;
  for (const nb::handle entry : nb::object(sys.attr("path"))) {
    if (nb::isinstance<nb::str>(entry) && nb::len(entry) != 0) folders.push_back(text(entry));
  }
  set_python_folders(std::move(folders), text(nb::object(sys.attr("prefix"))));
}

}  // namespace
}  // namespace records

void bind_toolchain(nanobind::module_ module) {
  using namespace records;
  share_python_folders();
  bind_inventory(module);
  bind_survey(module);
  bind_loading(module);
  module.def("describe_driver", describe_driver);
  module.def("driver_branch_of", [](int cuda) { return to_python(driver_branch_of({cuda})); });
  module.def("targets_of", [](int major, int minor) {
    return to_python(targets_of({major, minor}));
  });
  module.def("is_triton", [](nb::handle name) { return is_triton(text(name)); });
  module.def("check", check, nb::arg("inventory"), nb::arg("destination"),
             nb::arg("environment").none(), nb::arg("survey").none(), nb::arg("host").none(),
             nb::arg("downloads"));
  module.def("rule_names", [] { return to_python(rule_names()); });
  module.def("program_fault", [](nb::handle path) { return to_python(program_fault(text(path))); });
}

}  // namespace despina::python
