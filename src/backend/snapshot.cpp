#include "backend/snapshot.h"

#include <algorithm>
#include <cstring>

namespace despina::backend {

Snapshot::Snapshot(std::optional<Gpu> gpu, uintptr_t address, std::vector<Axis> axes)
    : gpu_(gpu), lowest_(address) {
  for (auto& [length, stride] : axes) {
    if (length == 0) return;
    if (stride < 0) lowest_ += (length - 1) * stride;
    stride = std::abs(stride);
  }
  std::ranges::sort(axes, {}, &Axis::second);
  int64_t row_count = 1;
  for (const auto& [length, stride] : axes) {
    if (stride <= row_bytes_) {
      row_bytes_ += (length - 1) * stride;
    } else if (length > 1) {
      outer_.emplace_back(length, stride);
      row_count *= length;
    }
  }
  // One call of the driver copies along one axis, which had best be the longest.
  std::ranges::sort(outer_);
  rows_ = {1, row_bytes_};
  if (!outer_.empty()) {
    rows_ = outer_.back();
    outer_.pop_back();
  }
  saved_.resize(row_count * row_bytes_);
  transfer(true);
}

void Snapshot::transfer(bool saves) {
  if (gpu_) gpu_->synchronize();
  const int64_t plane_bytes = rows_.first * row_bytes_;
  for (int64_t plane = 0; plane * plane_bytes < std::ssize(saved_); ++plane) {
    uintptr_t in_array = lowest_;
    int64_t rest = plane;
    for (const auto& [length, stride] : outer_) {
      in_array += rest % length * stride;
      rest /= length;
    }
    transfer_rows(saves, in_array, reinterpret_cast<uintptr_t>(&saved_[plane * plane_bytes]));
  }
  if (gpu_) gpu_->synchronize();
}

void Snapshot::transfer_rows(bool saves, uintptr_t in_array, uintptr_t in_copy) const {
  const auto [rows, pitch] = rows_;
  const auto width = static_cast<size_t>(row_bytes_);
  if (gpu_ && rows > 1) {
    const ContextScope scope(*gpu_);
    RowCopy all{in_array, static_cast<size_t>(pitch), in_copy, width,
                width,    static_cast<size_t>(rows),  saves};
    if (saves) {
      std::swap(all.to, all.from);
      std::swap(all.to_pitch, all.from_pitch);
    }
    if (gpu_->driver.copy_rows(all)) return;
  }
  for (int64_t row = 0; row < rows; ++row, in_array += pitch, in_copy += width) {
    const uintptr_t to = saves ? in_copy : in_array;
    const uintptr_t from = saves ? in_array : in_copy;
    if (!gpu_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), width);
    } else {
      gpu_->copy_on(nullptr, to, from, width);
    }
  }
}

}  // namespace despina::backend
