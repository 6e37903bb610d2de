#pragma once

#include <string>

#include "backend/gpu_driver.h"
#include "backend/trial_launch.h"

/// The part of AMD's HIP runtime that Despina calls, declared here so that building needs no ROCm.
/// The numbers and layouts are those of hip_runtime_api.h, which are fixed from HIP 6 on.
namespace despina::backend::amd {

struct DeviceProperties;
struct PointerAttributes;

/// The functions that are not among CommonCalls.
struct HipCalls {
  Result (*set_device)(int) = nullptr;
  Result (*forget_error)() = nullptr;
  Result (*device_attribute)(int* value, int which, int device) = nullptr;
  Result (*device_properties)(DeviceProperties*, int device) = nullptr;
  Result (*load_module)(Module*, const void* image) = nullptr;
  Result (*copy)(Address to, Address from, size_t size, int direction, Stream) = nullptr;
  Result (*copy_rows)(Address to, size_t to_pitch, Address from, size_t from_pitch,
                      size_t row_bytes, size_t rows, int direction) = nullptr;
  Result (*pointer_attributes)(PointerAttributes*, Address) = nullptr;
  Result (*launch)(Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned shared, Stream, void** parameters, void** extra) = nullptr;
  Result (*launch_cooperative)(Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                               unsigned shared, Stream, void** parameters) = nullptr;
  StreamCalls streams;
};

/// HIP has a current device in the place of contexts. A context here is the device plus one.
class Driver final : public GpuDriver {
 public:
  explicit Driver(const toolchain::Search& search);

  const HipCalls& hip() const {
    start();
    return hip_;
  }

  std::string target(int device) const override;
  int property(int device, DeviceProperty which) const override;

  Context current_context(int device) const override;
  Context primary_context(int device) const override;
  Result push_context(Context context) const override;
  void pop_context() const override;
  uint64_t context_id(Context context) const override;

  Result copy(Address to, Address from, size_t size, Stream stream) const override;
  bool copy_rows(const RowCopy& copy) const override;
  std::optional<int> owner_of(Address address) const override;
  bool can_reach(int device, Address address) const override;

 private:
  PointerAttributes attributes_of(Address address) const;

  HipCalls hip_;
};

/// Where the runtime was looked for, and what was found. It loads nothing.
const toolchain::Search& driver_search();

const Driver& driver();

}  // namespace despina::backend::amd
