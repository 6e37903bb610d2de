// How Triton, PyTorch and JAX look for their tools.

#include "toolchain/contest.h"
#include "toolchain/judges.h"
#include "toolchain/paths.h"
#include "toolchain/ptxas.h"
#include "toolchain/survey/survey.h"

namespace despina::toolchain {
namespace {

/// Where an installed Triton keeps what it needs for NVIDIA, and how it searches. Releases and
/// distributions differ, so its own source is the guide where that can be read.
struct NvidiaBackend {
  std::string folder;
  bool searches_path = false;
  bool has_blackwell_ptxas = false;
  const char* blackwell_variable = "TRITON_PTXAS_BLACKWELL_PATH";
  bool runs_ldconfig = true;
  bool searches_library_path = true;

  explicit NvidiaBackend(const std::string& triton) {
    for (const char* below : {"/third_party/cuda", "/backends/nvidia"}) {
      if (is_folder(triton + below)) folder = triton + below;
    }
    const std::string compiler = text_of(folder + "/compiler.py") + text_of(triton + "/knobs.py");
    searches_path = contains(compiler, "which(binary)") || contains(compiler, "which(self.binary)");
    has_blackwell_ptxas =
        contains(compiler, "ptxas-blackwell") || exists(folder + "/bin/ptxas-blackwell");
    // Triton 3.3 makes the variable's name from the program's, dash and all.
    if (contains(compiler, "{binary.upper()}_PATH")) {
      blackwell_variable = "TRITON_PTXAS-BLACKWELL_PATH";
    }
    const std::string driver =
        text_of(folder + "/driver.py") + text_of(triton + "/common/build.py");
    if (!contains(driver, "def libcuda_dirs")) return;
    runs_ldconfig = contains(driver, "/sbin/ldconfig");
    searches_library_path = contains(driver, "LD_LIBRARY_PATH");
  }
};

void offer_variable(Contest& contest, std::string_view variable, const Environment& environment) {
  const std::string_view path = environment.variable(variable);
  if (!path.empty()) contest.offer_named({std::string(path), std::string(variable)});
}

Contest::Judge ptxas_judge(const Environment& environment) {
  return [&environment](Candidate& candidate) {
    candidate.version = examine_ptxas(candidate.path, environment).release;
    return environment.runs_nothing ? program_fault(candidate.path) : "";
  };
}

/// A variable that names a missing file does not stop Triton: it goes on to its own copy.
Search triton_ptxas(const NvidiaBackend& backend, const std::string& name,
                    const std::string& from_torch, const Environment& environment) {
  const char* variable = name == "ptxas" ? "TRITON_PTXAS_PATH" : backend.blackwell_variable;
  Contest contest(name, concat({"Reinstall Triton, or set ", variable, " to a ptxas."}),
                  environment, ptxas_judge(environment));
  offer_variable(contest, variable, environment);
  if (!from_torch.empty() && environment.variable(variable).empty()) {
    contest.offer({from_torch, "bundled with PyTorch"});
  }
  contest.offer_named({concat({backend.folder, "/bin/", name}), "bundled with Triton"});
  if (backend.searches_path) {
    contest.offer({concat({environment.prefix, "/bin/", name}), "PATH of the active environment"});
    contest.offer_in(folders_in("PATH", environment), name);
  }
  return contest.finish();
}

Search triton_libcuda(const NvidiaBackend& backend, const Environment& environment) {
  const std::string name = "libcuda.so.1";
  const Places named = folders_in("TRITON_LIBCUDA_PATH", environment);
  const bool lacks_ldconfig = backend.runs_ldconfig && !exists(environment.root + "/sbin/ldconfig");
  Contest contest("libcuda",
                  lacks_ldconfig && named.empty()
                      ? "Triton runs /sbin/ldconfig, which does not exist here."
                      : "Run ldconfig to refresh the loader's cache.",
                  environment, judge_libcuda);
  for (const Place& folder : named)
    contest.offer_named({join_path(folder.path, name), folder.origin});
  if (!named.empty() || lacks_ldconfig) return contest.finish();
  if (!backend.runs_ldconfig) {
    contest.offer({environment.root + "/run/opengl-driver/lib/" + name, "NixOS's driver folder"});
  }
  const Strings cached = cached_libraries(name, environment);
  for (const std::string& path : cached) contest.offer_named({path, "ldconfig -p"});
  if (cached.empty() && backend.searches_library_path) {
    contest.offer_in(folders_in("LD_LIBRARY_PATH", environment), name);
  }
  return contest.finish();
}

Search triton_compiler(const Environment& environment) {
  Contest contest("C compiler", "Install gcc or clang, or set CC.", environment,
                  [](Candidate& candidate) { return program_fault(candidate.path); });
  const Places path = folders_in("PATH", environment);
  const std::string named(environment.variable("CC"));
  if (named.empty()) {
    contest.offer_in(path, "gcc");
    contest.offer_in(path, "clang");
    return contest.finish();
  }
  std::string program = named;
  for (auto folder = path.rbegin(); folder != path.rend() && !contains(named, "/"); ++folder) {
    if (exists(join_path(folder->path, named))) program = join_path(folder->path, named);
  }
  contest.offer_named({program, "CC"});
  return contest.finish();
}

/// What the dynamic loader gives `requester`, which is how PyTorch and XLA get these libraries.
Search through_loader(const char* tool, const std::string& name, const std::string& requester,
                      const Contest::Judge& judge, const Environment& environment) {
  Contest contest(tool, concat({"Put ", name, " where the loader finds it."}), environment, judge);
  const Linkage linkage = linkage_of(requester);
  for (const Place& file : loader_candidates(name, {{requester, linkage}}, environment)) {
    const std::string folder = real_path(std::string(parent_of(file.path)));
    if (!folder.empty()) contest.offer({join_path(folder, name), file.origin});
  }
  return contest.finish();
}

/// A library that has its LLVM linked in, or that names a shared one.
Search own_llvm(const std::string& library, const Environment& environment) {
  const auto accept = [](Candidate&) { return std::string(); };
  for (const std::string& name : linkage_of(library).needed) {
    if (name.starts_with("libLLVM"))
      return through_loader("LLVM", name, library, accept, environment);
  }
  Contest contest("LLVM", "Reinstall the package.", environment, accept);
  contest.offer_named({library, "linked in"});
  return contest.finish();
}

/// The folder that JAX passes to XLA as its CUDA data directory.
Places jax_data_folder(const Environment& environment) {
  constexpr std::string_view kFlag = "--xla_gpu_cuda_data_dir=";
  const std::string_view flagged = until(after(environment.variable("XLA_FLAGS"), kFlag), " ");
  if (const auto words = split(flagged, "'\""); !words.empty())
    return {{std::string(words[0]), "XLA_FLAGS"}};
  const std::string_view root = environment.variable("CUDA_ROOT");
  if (!root.empty()) return {{std::string(root), "CUDA_ROOT"}};
  for (const char* package : {"nvidia/cu13", "nvidia/cuda_nvcc"}) {
    const std::string folder = package_folder(package, environment);
    if (!folder.empty()) return {{folder, "NVIDIA's wheel"}};
  }
  return {};
}

Places xla_fallback_roots(const Environment& environment) {
  Places roots = {{environment.root + "/usr/local/cuda", "usual toolkit folder"},
                  {environment.root + "/opt/cuda", "usual toolkit folder"}};
  for (const std::string& packages : environment.package_folders) {
    roots.push_back({join_path(packages, "nvidia/cuda_nvcc"), "NVIDIA's wheel"});
    roots.push_back({join_path(packages, "jaxlib/cuda"), "bundled with jaxlib"});
  }
  if (is_folder(join_path(environment.prefix, "conda-meta"))) {
    roots.push_back({environment.prefix, "conda's prefix"});
  }
  return roots;
}

std::string judge_ptxas_for_xla(Candidate& candidate, const Environment& environment) {
  if (std::string fault = ptxas_judge(environment)(candidate); !fault.empty()) return fault;
  const bool refused =
      candidate.version < Version{11, 8} || candidate.version == Version{12, 3, 103};
  return refused ? "is a release that XLA refuses" : "";
}

}  // namespace

std::vector<Search> replay_triton(const std::string& triton_folder,
                                  const Environment& environment) {
  if (triton_folder.empty()) return {};
  const NvidiaBackend backend(triton_folder);
  std::vector<Search> searches = {triton_libcuda(backend, environment),
                                  triton_compiler(environment)};
  if (!backend.folder.empty()) searches.push_back(triton_ptxas(backend, "ptxas", "", environment));
  if (backend.has_blackwell_ptxas)
    searches.push_back(triton_ptxas(backend, "ptxas-blackwell", "", environment));
  const std::string library = triton_folder + "/_C/libtriton.so";
  if (exists(library)) searches.push_back(own_llvm(library, environment));
  return searches;
}

std::vector<Search> replay_torch(const std::string& triton_folder, const Environment& environment) {
  const std::string torch = package_folder("torch", environment);
  if (torch.empty()) return {};
  std::vector<Search> searches;
  const std::string user = torch + "/lib/libcaffe2_nvrtc.so";
  for (const std::string& name : linkage_of(user).needed) {
    if (!name.starts_with("libnvrtc")) continue;
    searches.push_back(through_loader("libcuda", "libcuda.so.1", user, judge_libcuda, environment));
    searches.push_back(through_loader("NVRTC", name, user, judge_nvrtc, environment));
  }
  if (triton_folder.empty()) return searches;
  // Inductor points TRITON_PTXAS_PATH at PyTorch's own ptxas, unless the variable is set.
  const NvidiaBackend backend(triton_folder);
  if (!backend.folder.empty())
    searches.push_back(triton_ptxas(backend, "ptxas", torch + "/bin/ptxas", environment));
  return searches;
}

std::string xla_cuda_plugin(const Environment& environment) {
  for (const char* name :
       {"jax_plugins/xla_cuda13", "jax_plugins/xla_cuda12", "jax_plugins/xla_cuda11"}) {
    if (std::string folder = package_folder(name, environment); !folder.empty()) return folder;
  }
  return "";
}

std::vector<Search> replay_jax(const Environment& environment) {
  const std::string plugin = xla_cuda_plugin(environment);
  if (plugin.empty() && package_folder("jaxlib", environment).empty() &&
      package_folder("jax", environment).empty()) {
    return {};
  }
  const Places data_folder = jax_data_folder(environment);
  const Places fallbacks = xla_fallback_roots(environment);

  Contest ptxas("ptxas", "Install NVIDIA's nvcc wheel, or set CUDA_ROOT to a toolkit.", environment,
                [&](Candidate& each) { return judge_ptxas_for_xla(each, environment); });
  ptxas.offer_in(data_folder, "bin/ptxas");
  ptxas.offer_in(folders_in("PATH", environment), "ptxas");
  ptxas.offer_in(fallbacks, "bin/ptxas");

  Contest libdevice("libdevice",
                    "Install NVIDIA's nvcc wheel or conda's cuda-nvvm-tools, or set CUDA_ROOT to "
                    "the folder that holds nvvm/.",
                    environment, judge_libdevice);
  libdevice.offer_in(data_folder, "nvvm/libdevice/libdevice.10.bc");
  libdevice.offer_in(fallbacks, "nvvm/libdevice/libdevice.10.bc");

  std::vector<Search> searches = {ptxas.finish(), libdevice.finish()};
  const std::string library = plugin + "/xla_cuda_plugin.so";
  if (plugin.empty() || !exists(library)) return searches;
  searches.push_back(
      through_loader("libcuda", "libcuda.so.1", library, judge_libcuda, environment));
  searches.push_back(own_llvm(library, environment));
  return searches;
}

}  // namespace despina::toolchain
