#pragma once

// The searches for what turns LLVM IR into a code object for an AMD GPU. ROCm's comgr holds a
// compiler, a linker and the device library. Only without it are the other three looked for.

#include <string_view>

#include "toolchain/find.h"

namespace despina::toolchain {

/// libamd_comgr, of ROCm 6.2 or later. Override: DESPINA_COMGR (a file, or "none").
/// The version is that of its interface, such as 2.8 or 3.0.
Search find_comgr(const Environment& environment = Environment::current());

/// As `find_llvm`, for one that knows the processor, such as "gfx942".
Search find_amd_llvm(std::string_view processor,
                     const Environment& environment = Environment::current());

/// ld.lld, ROCm's first. Override: DESPINA_LLD (a file, or "none").
Search find_lld(const Environment& environment = Environment::current());

/// ocml.bc, with ockl.bc beside it. Override: DESPINA_OCML (a file, or "none").
Search find_ocml(const Environment& environment = Environment::current());

}  // namespace despina::toolchain
