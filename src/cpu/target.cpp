#include "cpu/target.h"

#include <array>
#include <cstdlib>
#include <string>

#include "despina/error.h"

namespace despina::cpu {
namespace {

constexpr std::string_view kX86 = "x86_64-unknown-linux-gnu";
constexpr std::string_view kArm = "aarch64-unknown-linux-gnu";

// The best comes first.
constexpr std::array<Target, 4> kTargets = {{
    {"avx512", kX86, "x86-64-v4", 64, 32, true, true, true},
    {"avx2", kX86, "x86-64-v3", 32, 16, true, true, false},
    {"sse2", kX86, "x86-64", 16, 16, false, false, false},
    {"neon", kArm, "generic", 16, 32, true, true, false},
}};

const Target& choose_host_target() {
  const char* wanted = std::getenv("DESPINA_CPU_TARGET");
  if (wanted != nullptr && *wanted != '\0') {
    const Target& target = target_named(wanted);
    if (runs_here(target)) return target;
    throw ToolError("DESPINA_CPU_TARGET names " + std::string(target.name) +
                    ", which this processor cannot run");
  }
  for (const Target& target : kTargets) {
    if (runs_here(target)) return target;
  }
  throw ToolError("kernels compile for x86-64 and AArch64 processors only");
}

}  // namespace

std::span<const Target> targets() {
  return kTargets;
}

const Target& target_named(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  throw ToolError("there is no CPU target '" + std::string(name) +
                  "'; choose avx512, avx2, sse2 or neon");
}

bool runs_here([[maybe_unused]] const Target& target) {
#if defined(__x86_64__)
  // These also ask whether the operating system saves the wide registers.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512cd");
  if (target.name == "avx512") return avx2 && avx512;
  if (target.name == "avx2") return avx2;
  return target.is_x86();
#elif defined(__aarch64__)
  return !target.is_x86();
#else
  return false;
#endif
}

const Target& host_target() {
  static const Target& target = choose_host_target();
  return target;
}

}  // namespace despina::cpu
