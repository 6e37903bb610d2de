#pragma once

#include <cstddef>

#include "backend/gpu_driver.h"

// Working on one GPU of any vendor: its context, its memory and its clock.

namespace despina::backend {

struct Gpu {
  const GpuDriver& driver;
  int ordinal;

  void synchronize() const;
  /// Copies between any two places, after all of the device's work, and waits for the copy.
  void copy_now(Address to, Address from, size_t size) const;
  void copy_on(Stream stream, Address to, Address from, size_t size) const;
  void zero_on(Stream stream, Address address, size_t size) const;
};

/// Makes a context current for its lifetime.
class ContextScope {
 public:
  /// The thread's own if that is one of this GPU's, and else the primary context.
  explicit ContextScope(Gpu gpu)
      : driver_(gpu.driver), context_(gpu.driver.current_context(gpu.ordinal)) {
    if (context_ == nullptr) enter(driver_.primary_context(gpu.ordinal));
  }
  ContextScope(const GpuDriver& driver, Context context) : driver_(driver) { enter(context); }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (is_pushed_) driver_.pop_context();
  }

  Context context() const { return context_; }

 private:
  void enter(Context context);

  const GpuDriver& driver_;
  Context context_ = nullptr;
  bool is_pushed_ = false;
};

/// While it lives, this thread may allocate and wait although a graph is being captured.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const GpuDriver& driver) : calls_(driver.calls()) { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange(); }

 private:
  void exchange() {
    if (calls_.exchange_capture_mode != nullptr) calls_.exchange_capture_mode(&mode_);
  }

  const CommonCalls& calls_;
  int mode_ = 2;  ///< Both vendors' relaxed mode, and meanwhile the mode to go back to.
};

/// An allocation on a GPU, aligned to 256 bytes.
class GpuMemory {
 public:
  GpuMemory(Gpu gpu, size_t size);
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;
  ~GpuMemory();

  Address address() const { return address_; }

 private:
  const GpuDriver& driver_;
  Context context_ = nullptr;
  Address address_ = 0;
};

class GpuEvent {
 public:
  explicit GpuEvent(Gpu gpu);
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;
  ~GpuEvent();

  void record(Stream stream);
  /// Waits for `end`.
  float milliseconds_until(const GpuEvent& end) const;

 private:
  Gpu gpu_;
  EventHandle handle_ = nullptr;
};

}  // namespace despina::backend
