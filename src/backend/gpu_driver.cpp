#include "backend/gpu_driver.h"

#include <dlfcn.h>

#include <array>

#include "despina/error.h"
#include "toolchain/find.h"

namespace despina::backend {
namespace {

/// A bad address, a failed assertion and the like, which every later call in the context repeats.
/// HIP numbers those that it has as NVIDIA does.
bool is_kernel_fault(Result result) {
  return result == 700 || result == 710 || (result >= 714 && result <= 719);
}

constexpr const char* kFaultAdvice =
    ". A kernel that ran earlier did this; DESPINA_CHECK=1 finds its line";

}  // namespace

GpuDriver::GpuDriver(std::string title, const toolchain::Search& search)
    : title_(std::move(title)) {
  if (search.winner() == nullptr) {
    load_problem_ = search.explain();
    return;
  }
  path_ = search.winner()->path;
  library_ = ::dlopen(path_.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library_ == nullptr) load_problem_ = title_ + " cannot be loaded: " + ::dlerror();
}

void* GpuDriver::address_of(const char* symbol) const {
  return library_ == nullptr ? nullptr : ::dlsym(library_, symbol);
}

std::string GpuDriver::try_to_start() const {
  if (!is_installed()) return load_problem_;
  const Result result = calls_.init(0);
  if (result != kSuccess) return title_ + " does not start: " + describe(result);
  int count = 0;
  calls_.device_count(&count);
  return count > 0 ? "" : title_ + " sees no GPU";
}

const std::string& GpuDriver::unavailable_reason() const {
  std::call_once(start_once_, [this] {
    start_problem_ = try_to_start();
    is_started_ = start_problem_.empty();
  });
  return start_problem_;
}

void GpuDriver::start_or_throw() const {
  if (!unavailable_reason().empty()) throw ToolError("no GPU can be used. " + unavailable_reason());
}

std::string GpuDriver::describe(Result result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  calls_.error_name(result, &name);
  calls_.error_text(result, &text);
  if (name == nullptr || text == nullptr) return "error " + std::to_string(result);
  return std::string(text) + " (" + name + ")" + (is_kernel_fault(result) ? kFaultAdvice : "");
}

void GpuDriver::fail(Result result, std::string_view action) const {
  throw ToolError("cannot " + std::string(action) + ": " + describe(result));
}

int GpuDriver::device_count() const {
  int count = 0;
  if (unavailable_reason().empty()) check(calls_.device_count(&count), "count the GPUs");
  return count;
}

int GpuDriver::current_device() const {
  int device = 0;
  return calls().current_device(&device) == kSuccess ? device : 0;
}

std::string GpuDriver::device_name(int device) const {
  std::array<char, 256> name{};
  check(calls().device_name(name.data(), name.size() - 1, device), "ask a GPU its name");
  return name.data();
}

}  // namespace despina::backend
