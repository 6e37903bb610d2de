#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/program.h"
#include "target/nvidia.h"

namespace despina::backend::nvidia {

/// A kernel's PTX, and what launching it takes beside its arguments.
struct Code {
  std::string ptx;
  std::string entry;
  std::string architecture;  ///< To assemble for, such as "sm_86" or "sm_90a".
  int threads = 0;
  int shared_bytes = 0;
  std::string shared_uses;  ///< A line for each buffer, for the user who has run out.
  bool line_info = false;
  bool has_anchor = false;
  bool is_persistent = false;
  bool is_split = false;  ///< All three as in ir::Function.
  std::vector<ir::Scalar> parameter_types;
  std::vector<ir::TensorMap> tensor_maps;
  int tensor_columns = 0;  ///< Of tensor memory.
  int blocks = 1;          ///< In each program. The PTX asks for such clusters itself.
  int joined = 1;          ///< The most programs that a launch may make a cluster of.
  Paths paths = 0;         ///< Those that it takes.

  std::string serialise() const;
  static Code deserialise(std::string_view bytes);
};

Code code_of_threads(const ir::Function& threads, const Target& target, const Options& options);

/// It comes from the disk cache when it can. `ptx_limit` is as for nvidia_target. If such a GPU is
/// here, the code takes no untried path that fails its self-test. Unless `may_try_paths`, it takes
/// none at all, as suits code that will be loaded where no self-test runs.
Code code_of(const Program& program, int capability, int ptx_limit, bool may_try_paths = true);

/// As nvidia_target, less the paths that the user has turned off or that have been seen to fail.
Target usable_target(int capability, int ptx_limit);

}  // namespace despina::backend::nvidia
