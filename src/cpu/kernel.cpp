#include "cpu/kernel.h"

namespace despina::cpu {

struct Kernel::State {};

std::string unavailable_reason() {
  return "this build has no code generator for CPUs";
}

std::string host_key() {
  return std::string(host_target().name);
}

std::string emit_llvm(const ir::Function&, const Options&, const Target&) {
  throw ToolError(unavailable_reason());
}

std::string assemble(std::string_view, const Target&) {
  throw ToolError(unavailable_reason());
}

std::string assembly_listing(std::string_view, const Target&) {
  throw ToolError(unavailable_reason());
}

Kernel::Kernel(std::string_view) {
  throw ToolError(unavailable_reason());
}

Kernel::Kernel(Kernel&&) noexcept = default;
Kernel& Kernel::operator=(Kernel&&) noexcept = default;
Kernel::~Kernel() = default;

void Kernel::launch(const HostLaunch&) const {
  throw ToolError(unavailable_reason());
}

int thread_count() {
  return 1;
}

void set_thread_count(int) {}

}  // namespace despina::cpu
