#pragma once

#include <string>
#include <string_view>

#include "backend/program.h"
#include "cpu/target.h"
#include "toolchain/find.h"

// Machine code for a CPU, from whichever libLLVM is installed. Any thread may call these.

namespace despina::backend::cpu {

/// A family of processors; despina::Target describes a GPU.
using Family = despina::cpu::Target;

/// What a libLLVM must offer. Throws ToolError on a processor that Despina cannot compile for.
toolchain::LlvmNeeds llvm_needs();

/// Why kernels cannot be compiled for this machine, with what to install; empty if they can.
std::string unavailable_reason();

/// Names the family and the LLVM in use, for the key of what is cached.
std::string code_key(const Family& family);

/// The text of an LLVM module. It needs no LLVM. Throws CompileError for what a CPU cannot run.
std::string llvm_of(const Program& program, const Family& family);

/// Compiles that text to an ELF object, which holds all that CpuKernel needs. Throws ToolError.
std::string assemble(std::string_view llvm, const Family& family);

/// The same code as a listing, for people.
std::string assembly_listing(std::string_view llvm, const Family& family);

/// The program's object, from the disk cache when it can.
std::string object_of(const Program& program, const Family& family);

}  // namespace despina::backend::cpu
