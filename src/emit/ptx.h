#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "despina/ir/function.h"
#include "despina/options.h"
#include "target/target.h"

namespace despina::emit {

struct Ptx {
  std::string text;
  /// The kernel's symbol: the function's name, with what PTX does not allow in one replaced.
  std::string entry;
  /// What the text declares, such as "sm_80" or "sm_90a". Assemble it for that or for the device.
  std::string architecture;
  /// The lowest PTX version that has every instruction used, times ten.
  int version = 0;
};

/// A function of libdevice, named without its "__nv_" prefix.
struct Signature {
  std::string name;
  std::vector<ir::Scalar> operands;
  ir::Scalar result = ir::Scalar::F32;

  friend auto operator<=>(const Signature&, const Signature&) = default;
};

constexpr std::string_view kLiftedName = "lifted";

/// Gives a PTX module for sm_80 whose one visible function, kLiftedName, is the library's. It is
/// asked once in a process for each signature.
using Libdevice = std::string (*)(const Signature&);

/// Writes Thread IR as a PTX module with one kernel. It is launched with `threads.threads` threads
/// and `threads.shared_bytes()` of dynamic shared memory. Each parameter has its type's width, an
/// i1 one byte.
///
/// Throws CompileError for what the target lacks, and whatever `libdevice` throws.
Ptx ptx(const ir::Function& threads, const Target& target, const Options& options,
        Libdevice libdevice);

}  // namespace despina::emit
