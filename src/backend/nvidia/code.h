#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/program.h"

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
  bool is_persistent = false;  ///< Both as in ir::Function.
  std::vector<ir::Scalar> parameter_types;
  std::vector<ir::TensorMap> tensor_maps;

  std::string serialise() const;
  static Code deserialise(std::string_view bytes);
};

Code code_of_threads(const ir::Function& threads, const Target& target, const Options& options);

/// It comes from the disk cache when it can. `ptx_limit` is as for nvidia_target.
Code code_of(const Program& program, int capability, int ptx_limit);

}  // namespace despina::backend::nvidia
