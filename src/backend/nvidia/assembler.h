#pragma once

#include <array>
#include <optional>
#include <string>

#include "backend/nvidia/code.h"
#include "backend/nvidia/driver.h"
#include "despina/error.h"

// PTX becomes machine code in the driver, unless the user names a ptxas.

namespace despina::backend::nvidia {

/// The assembler refused a kernel's PTX.
class AssemblyError : public ToolError {
 public:
  using ToolError::ToolError;
};

/// A GPU of that capability: the current one if it is, or else the first.
std::optional<int> device_with(int capability);

/// The newest PTX that the assembler for such a GPU takes, times ten, or zero if there is none to
/// ask. Throws ToolError if the user names one that is unfit.
int ptx_limit(int capability);

/// What to hand the driver: the PTX itself, or a cubin from the ptxas that the user names.
std::string loadable_image(const Code& code);

/// Machine code, for those who load it themselves. Throws ToolError if nothing here can make it.
std::string cubin(const Code& code);

/// Whether `cubin` can do without the driver, whose context would cost a compile worker a second
/// and a share of the GPU's memory.
bool has_ptxas_for(const Code& code);

/// What ptxas says of the code's registers and spills.
std::string ptxas_report(const Code& code);

/// The options of one run of the driver's assembler, and its complaints.
class JitOptions {
 public:
  explicit JitOptions(const Code& code);
  JitOptions(const JitOptions&) = delete;
  JitOptions& operator=(const JitOptions&) = delete;

  static constexpr unsigned kCount = 4;
  JitOption* names() { return names_.data(); }
  void** values() { return values_.data(); }

  void check(Result result) const;

 private:
  const Code& code_;
  std::string log_;
  std::array<JitOption, kCount> names_;
  std::array<void*, kCount> values_;
};

}  // namespace despina::backend::nvidia
