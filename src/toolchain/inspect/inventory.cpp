#include "toolchain/inspect/inventory.h"

#include <algorithm>

#include "toolchain/paths.h"
#include "toolchain/ptxas.h"

namespace despina::toolchain {
namespace {

constexpr uint64_t kLongestHeader = uint64_t{1} << 20;

bool is_ptx(std::string_view file_name) {
  return lower_case(file_name).ends_with(".ptx");
}

/// Links often lead to a name such as ptxas-12.4.
bool may_be_ptxas(std::string_view file_name) {
  return file_name.starts_with("ptxas");
}

}  // namespace

bool Tool::is_a_toolkits_ptxas() const {
  for (const std::string_view bundled :
       {"/torch/bin/ptxas", "/backends/nvidia/bin/ptxas", "/third_party/cuda/bin/ptxas",
        "/nvidia/cuda_nvcc/bin/ptxas", "/nvidia/cu13/bin/ptxas"}) {
    if (path.ends_with(bundled)) return false;
  }
  return path.ends_with("/bin/ptxas");
}

bool is_tool_name(std::string_view file_name) {
  return is_one_of(file_name, {"ptxas", "ptxas-blackwell", "cuobjdump", "nvdisasm"});
}

bool is_triton(std::string_view package_name) {
  if (package_name.starts_with("pytorch-")) package_name = after(package_name, "-");
  return is_one_of(package_name,
                   {"triton", "triton-bin", "triton-cuda", "triton-nightly", "triton-rocm",
                    "triton-windows", "triton-xpu", "openai-triton", "torchtriton"});
}

bool is_torch(std::string_view package_name) {
  return is_one_of(package_name, {"torch", "torch-bin", "pytorch"});
}

bool Inventory::wants_contents(std::string_view path, std::string_view head) {
  const std::string_view name = base_name(path);
  return may_be_binary(head) || is_tool_name(name) || may_be_ptxas(name) || is_ptx(name) ||
         holds_llvm_settings(name);
}

void Inventory::add_name(std::string_view path) {
  constexpr std::string_view kPackage = "/triton";
  for (const std::string_view backend : {"/triton/backends/nvidia/", "/triton/third_party/cuda/"}) {
    const size_t at = path.rfind(backend);
    if (at == std::string_view::npos) continue;
    nvidia_backends.emplace(path.substr(0, at + kPackage.size()),
                            concat({path.substr(0, at), backend, "bin"}));
  }
  if (contains(path, "/jaxlib/") || path.ends_with("/jax/version.py")) has_jax = true;
  if (contains(path, "/jax_plugins/xla_cuda")) has_jax = has_xla_for_cuda = true;
  if (path.ends_with("/libdevice.10.bc")) libdevices.emplace_back(path);
}

void Inventory::add_file(const FileOrigin& origin, const FileRange& bytes, Depth depth) {
  std::string fault;
  try {
    read_file(origin, bytes, depth);
  } catch (const BadFile& error) {
    fault = error.what();
  }
  if (!is_tool_name(base_name(origin.path))) {
    if (!fault.empty()) problems.push_back({origin.path, fault});
    return;
  }
  if (!origin.executable) fault = kLostRunBit;
  if (bytes.empty()) fault = "is empty";
  tools.push_back({origin.path, fault, releases_[origin.path]});
}

void Inventory::read_file(const FileOrigin& origin, const FileRange& bytes, Depth depth) {
  const std::string_view name = base_name(origin.path);
  if (std::optional<Binary> binary = inspect_binary(bytes, depth)) {
    binaries.push_back({origin, std::move(*binary), bytes.size()});
  }
  if (is_ptx(name)) {
    ptx_files.push_back({read_ptx_header(bytes.head(kLongestHeader)), origin.path});
  } else if (may_be_ptxas(name)) {
    releases_[origin.path] = read_tool_release(bytes);
  } else if (holds_llvm_settings(name)) {
    LlvmSettings settings = read_llvm_settings(name, bytes.head(kLongestHeader));
    const bool says_something = settings.targets || !settings.default_triple.empty();
    if (says_something) llvm_settings.push_back({origin, std::move(settings)});
  }
}

void Inventory::add_alias(const FileOrigin& origin, const std::string& target) {
  if (!is_tool_name(base_name(origin.path))) return;
  tools.push_back(
      {origin.path, std::string(origin.executable ? "" : kLostRunBit), releases_[target]});
}

void Inventory::add_broken_link(const std::string& path, const std::string& fault) {
  if (is_tool_name(base_name(path))) tools.push_back({path, fault});
}

const Package* Inventory::package(std::string_view name) const {
  const auto found = std::find_if(packages.begin(), packages.end(),
                                  [name](const Package& each) { return each.name == name; });
  return found == packages.end() ? nullptr : &*found;
}

Closure Inventory::dependencies() const {
  if (!store_closure.nodes.empty()) return store_closure;
  // conda and pip both record a Python package that conda installed: it is one node.
  Closure closure;
  std::map<std::string_view, NodeId> ids;
  for (const Package& each : packages) {
    const auto [entry, is_new] = ids.emplace(each.name, static_cast<NodeId>(ids.size()));
    if (is_new)
      closure.nodes.push_back({.path = each.path, .label = each.name + "-" + each.version});
    uint64_t& size = closure.nodes[entry->second].size;
    size = std::max(size, each.size);
  }
  for (const Package& each : packages) {
    NodeIds& references = closure.nodes[ids[each.name]].references;
    for (const std::string& requirement : each.requirements) {
      if (const auto found = ids.find(requirement); found != ids.end())
        references.push_back(found->second);
    }
    std::sort(references.begin(), references.end());
    references.erase(std::unique(references.begin(), references.end()), references.end());
  }
  return closure;
}

}  // namespace despina::toolchain
