#include "backend/gpu.h"

#include <string>

namespace despina::backend {

void Gpu::synchronize() const {
  const ContextScope scope(*this);
  driver.check(driver.calls().synchronize(), "finish the GPU's work");
}

void Gpu::copy_now(Address to, Address from, size_t size) const {
  synchronize();
  copy_on(nullptr, to, from, size);
  synchronize();
}

void Gpu::copy_on(Stream stream, Address to, Address from, size_t size) const {
  const ContextScope scope(*this);
  if (size != 0) driver.check(driver.copy(to, from, size, stream), "copy to or from the GPU");
}

void Gpu::zero_on(Stream stream, Address address, size_t size) const {
  const ContextScope scope(*this);
  if (size != 0) driver.check(driver.calls().fill(address, 0, size, stream), "clear GPU memory");
}

void ContextScope::enter(Context context) {
  driver_.check(driver_.push_context(context), "enter a GPU's context");
  context_ = context;
  is_pushed_ = true;
}

GpuMemory::GpuMemory(Gpu gpu, size_t size) : driver_(gpu.driver) {
  const ContextScope scope(gpu);
  context_ = scope.context();
  if (size == 0) return;
  driver_.check(
      driver_.calls().allocate(&address_, size),
      "allocate " + std::to_string(size) + " bytes on GPU " + std::to_string(gpu.ordinal));
}

GpuMemory::~GpuMemory() {
  if (address_ == 0 || driver_.push_context(context_) != kSuccess) return;
  // Python may collect an array in the middle of a capture.
  const RelaxedCapture relaxed(driver_);
  driver_.calls().release(address_);
  driver_.pop_context();
}

GpuEvent::GpuEvent(Gpu gpu) : gpu_(gpu) {
  const ContextScope scope(gpu);
  gpu.driver.check(gpu.driver.calls().create_event(&handle_, 0), "create an event");
}

GpuEvent::~GpuEvent() {
  gpu_.driver.calls().destroy_event(handle_);
}

void GpuEvent::record(Stream stream) {
  const ContextScope scope(gpu_);
  gpu_.driver.check(gpu_.driver.calls().record_event(handle_, stream), "record an event");
}

float GpuEvent::milliseconds_until(const GpuEvent& end) const {
  const ContextScope scope(gpu_);
  const GpuDriver& driver = gpu_.driver;
  float milliseconds = 0;
  driver.check(driver.calls().await_event(end.handle_), "finish the GPU's work");
  driver.check(driver.calls().elapsed_time(&milliseconds, handle_, end.handle_),
               "read the GPU's clock");
  return milliseconds;
}

}  // namespace despina::backend
