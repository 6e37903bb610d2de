#pragma once

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace despina {

/// One step in the chain of jit calls that leads to an operation.
struct SourceFrame {
  std::string file;
  std::string function;
  int line = 0;    ///< From 1.
  int column = 0;  ///< From 0, in bytes of UTF-8.
};

/// The base of all that Despina throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An error that points into a kernel's source. The innermost frame comes first.
class SourceError : public Error {
 public:
  explicit SourceError(const std::string& message, std::vector<SourceFrame> frames = {})
      : Error(message), frames(std::move(frames)) {}

  std::vector<SourceFrame> frames;
};

/// The kernel is wrong, exceeds a stated limit, or needs what the target lacks.
class CompileError : public SourceError {
 public:
  using SourceError::SourceError;
};

/// A running kernel did something wrong: a failed assertion, a bad access, a race.
class KernelFault : public SourceError {
 public:
  using SourceError::SourceError;
};

/// The kernel needs more of something than the device has. The message says what uses it.
class OutOfResources : public Error {
 public:
  OutOfResources(std::string resource, int64_t required, int64_t limit, const std::string& detail)
      : Error(detail), resource(std::move(resource)), required(required), limit(limit) {}

  std::string resource;
  int64_t required;
  int64_t limit;
};

/// An outside tool or driver is absent, unfit, or refused the work.
class ToolError : public Error {
 public:
  using Error::Error;
};

/// A fault in Despina itself.
class InternalError : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

/// An assertion that stays in release builds and throws instead of ending the process.
inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) internal_error(what, where);
}

}  // namespace despina
