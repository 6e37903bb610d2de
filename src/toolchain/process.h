#pragma once

#include <sys/types.h>

#include <string>

#include "toolchain/find.h"
#include "toolchain/text.h"

namespace despina::toolchain {

/// A program that starts at once, without a shell, so that several can run side by side.
/// One that is not awaited is killed.
class Process {
 public:
  /// Throws ToolError if it cannot start.
  explicit Process(const Strings& arguments);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Throws ToolError if it outlasts the limit.
  ProcessResult wait(int limit_seconds);

 private:
  int reap();

  std::string program_;
  pid_t id_ = -1;
  int output_ = -1;
};

}  // namespace despina::toolchain
