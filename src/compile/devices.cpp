#include "compile/devices.h"

#include <charconv>
#include <optional>

#include "backend/amd/backend.h"
#include "backend/cpu/backend.h"
#include "backend/nvidia/backend.h"
#include "backend/opencl/backend.h"
#include "backend/simulator/backend.h"
#include "despina/error.h"

namespace despina::compile {
namespace {

std::unique_ptr<backend::Backend> gpu_backend() {
  static const bool is_amd =
      (backend::amd::is_in_use() || !backend::nvidia::is_found()) && backend::amd::is_found();
  return is_amd ? backend::amd::make_backend() : backend::nvidia::make_backend();
}

/// The number in a name such as "cuda:1".
std::optional<int> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(name.begin() + prefix.size(), name.end(), number);
  if (error != std::errc() || end != name.end() || number < 0) return std::nullopt;
  return number;
}

}  // namespace

std::string Device::unavailable_reason() const {
  std::string reason = backend->unavailable_reason();
  if (reason.empty() && ordinal != backend::kHost && ordinal >= backend->driver()->device_count()) {
    reason = "there is no cuda:" + std::to_string(ordinal);
  }
  return reason;
}

std::unique_ptr<backend::Kernel> Device::kernel_of(const backend::Program& program) const {
  std::unique_ptr<backend::Kernel> kernel = backend->compile(program, backend->target(ordinal));
  kernel->load(ordinal);
  return kernel;
}

Device device_named(std::string_view name) {
  if (name == "cpu") return {backend::cpu::make_backend()};
  if (name == "interpreter") return {backend::simulator::make_interpreter()};
  if (name == "opencl") return {backend::opencl::make_backend()};
  if (name == "cuda") return {gpu_backend(), 0};
  if (const std::optional<int> ordinal = number_after("cuda:", name)) {
    return {gpu_backend(), *ordinal};
  }
  if (name.starts_with("gfx") || number_after("sm_", name)) {
    return {backend::simulator::make_backend(std::string(name))};
  }
  throw Error("there is no device '" + std::string(name) +
              "'; choose cpu, interpreter, cuda, cuda:N or one such as sm_90 or gfx90a");
}

const backend::GpuDriver& gpu_driver() {
  static const backend::GpuDriver& driver = *gpu_backend()->driver();
  return driver;
}

}  // namespace despina::compile
