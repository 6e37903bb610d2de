#pragma once

#include <string>

#include "backend/backend.h"
#include "backend/gpu.h"
#include "backend/trial_kernels.h"

namespace despina::backend {

struct StreamCalls {
  Result (*create)(Stream*, unsigned flags) = nullptr;
  Result (*await)(Stream) = nullptr;
  Result (*destroy)(Stream) = nullptr;
};

struct TrialOutcome {
  std::string failure;    ///< Empty if it gave what the interpreter does.
  bool is_stuck = false;  ///< Freeing anything would wait for a kernel that may never end.
};

/// Runs the trial's kernel in the current context, on a stream of its own. It returns within
/// seconds, whatever the GPU does.
TrialOutcome launch_trial(const Trial& trial, const Kernel& kernel, Gpu gpu, StreamCalls streams);

}  // namespace despina::backend
