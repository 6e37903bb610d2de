#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "check/interpret.h"

namespace despina::check::interpreter {

/// Programs are numbered in the order that they start: axis 0 fastest.
using ProgramNumber = uint64_t;

Grid program_id(ProgramNumber program, const Grid& grid);

/// Words the faults of one launch, and throws them or hands them to `InterpretOptions::warn`.
class Faults {
 public:
  Faults(const ir::Function& function, const Grid& grid, const InterpretOptions& options)
      : function_(function), grid_(grid), options_(options) {}

  /// Whether a fault of this kind at this operation would be news. `kind` is a literal.
  bool is_new(std::string_view kind, const ir::Op& op) const;
  /// Returns only if faults are warnings.
  void report(std::string_view kind, const ir::Op& op, const std::string& detail);
  void advise(std::string_view kind, const ir::Op& op, const std::string& detail);
  [[noreturn]] void stop(std::string_view kind, const ir::Op& op, const std::string& detail) const;

  /// "program (1, 0, 0)"
  std::string program(ProgramNumber number) const;
  /// "program (1, 0, 0), lane [2, 5]"; a scalar has no lane.
  std::string lane(ProgramNumber number, const ir::Type& type, size_t index) const;
  /// "the load at kernel.py:12"
  std::string operation(const ir::Op& op) const;

 private:
  KernelFault fault(std::string_view kind, const ir::Op& op, const std::string& detail) const;

  const ir::Function& function_;
  Grid grid_;
  const InterpretOptions& options_;
  std::set<std::pair<std::string_view, ir::Location>> warned_;
};

/// The coordinate along `axis` of the element with this flat index.
inline size_t coordinate(const ir::Type& type, int axis, size_t index) {
  if (type.is_power_of_two()) return (index & type.axis_mask(axis)) >> type.axis_shift(axis);
  return index / static_cast<size_t>(type.stride(axis)) % static_cast<size_t>(type.dim(axis));
}

}  // namespace despina::check::interpreter
