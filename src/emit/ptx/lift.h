#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "despina/ir/type.h"

namespace despina::emit::nvptx {

/// A function of libdevice, named without its "__nv_" prefix.
struct Signature {
  std::string name;
  std::vector<ir::Scalar> operands;
  ir::Scalar result = ir::Scalar::F32;

  friend auto operator<=>(const Signature&, const Signature&) = default;
};

constexpr std::string_view kLiftedName = "lifted";

/// A PTX module for sm_80 whose one visible function, kLiftedName, is the library's. It comes from
/// the disk cache, else from NVRTC, else from libNVVM and libdevice.10.bc.
///
/// Throws ToolError if neither is installed, and CompileError if the tool refuses the signature.
std::string lift(const Signature& signature);

}  // namespace despina::emit::nvptx
