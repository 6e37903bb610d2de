#pragma once

// Which tools each framework would choose on this machine. Nothing of theirs is imported: their
// searches are replayed.

#include <string>
#include <vector>

#include "toolchain/find.h"
#include "toolchain/text.h"

namespace despina::toolchain {

struct Choice {
  std::string user;  ///< "Despina", "Triton", "PyTorch" or "JAX".
  Search search;
};

struct Survey {
  Environment environment;
  std::string triton_folder;  ///< Empty unless upstream Triton is installed.
  Version triton_version;
  bool has_xla_for_cuda = false;
  Strings amd_processors;  ///< Of the GPUs here that Despina compiles for.
  std::vector<Choice> choices;

  /// Null if that user is not installed or has no use for the tool.
  const Search* search(std::string_view user, std::string_view tool) const;
  /// Null if, besides, its search has no winner.
  const Candidate* chosen(std::string_view user, std::string_view tool) const;
};

/// Without Despina's own choices.
Survey survey_frameworks(Environment environment);

/// `target` is the GPU that Despina's ptxas must know, if there is one.
Survey survey_machine(Environment environment, const LlvmNeeds& llvm_needs, std::string_view target,
                      Strings amd_processors);

/// The folder that Python would import a package from. Empty if it is not installed.
std::string package_folder(std::string_view name, const Environment& environment);

/// The folder of the plug-in that lets JAX use NVIDIA's GPUs. Empty if it is not installed.
std::string xla_cuda_plugin(const Environment& environment);

/// Asks it, or reads it if the environment may run nothing. Throws ToolError.
Ptxas examine_ptxas(const std::string& path, const Environment& environment);

// The searches of each framework. They return nothing if it is not installed.

std::vector<Search> replay_triton(const std::string& triton_folder, const Environment& environment);
std::vector<Search> replay_torch(const std::string& triton_folder, const Environment& environment);
std::vector<Search> replay_jax(const Environment& environment);

}  // namespace despina::toolchain
