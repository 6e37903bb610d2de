#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "backend/gpu.h"

namespace despina::backend {

/// The elements of an array, kept on the host. It never touches the bytes between them, which
/// belong to others.
class Snapshot {
 public:
  /// A length, and a stride in bytes. The bytes of one element are an axis too.
  using Axis = std::pair<int64_t, int64_t>;

  /// With no `gpu`, the array is on the host.
  Snapshot(std::optional<Gpu> gpu, uintptr_t address, std::vector<Axis> axes);

  void restore() { transfer(false); }

 private:
  void transfer(bool saves);
  void transfer_rows(bool saves, uintptr_t in_array, uintptr_t in_copy) const;

  std::optional<Gpu> gpu_;
  uintptr_t lowest_;
  int64_t row_bytes_ = 1;
  Axis rows_{1, 0};
  std::vector<Axis> outer_;
  std::vector<char> saved_;
};

}  // namespace despina::backend
