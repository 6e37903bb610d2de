#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "despina/ir/function.h"
#include "despina/launch.h"

namespace despina::check {

struct InterpretOptions {
  /// Looks for the kernel's own faults: accesses outside `HostLaunch::storage`, overflow that
  /// reaches an address or a mask, races between programs, division by zero and false hints.
  /// Give it the front end's IR, since optimising may rely on their absence.
  bool checked = false;
  /// If set, it hears of such faults, once for each kind and line, and the launch goes on: an
  /// access out of bounds is then skipped. Otherwise the first is thrown.
  std::function<void(const KernelFault&)> warn;
  /// If set, it hears in the same way of what is legal but seldom meant: a negative quotient that
  /// is rounded otherwise than Python would.
  std::function<void(const KernelFault&)> advise;
  /// Takes each line of Print, with its newline. The default is standard output.
  std::function<void(std::string_view)> print;
  /// If set, it sees the bit patterns of every value each time that it is defined.
  std::function<void(ir::Value, std::span<const uint64_t>)> observe;
};

/// Runs every program of a launch of Tile IR on the calling thread. A program that waits for
/// another, in a loop around an atomic or a volatile load, lets the others run.
///
/// Throws KernelFault for a failed assertion or a deadlock, and CompileError for inline PTX.
void interpret(const ir::Function& function, const HostLaunch& launch,
               const InterpretOptions& options = {});

}  // namespace despina::check
