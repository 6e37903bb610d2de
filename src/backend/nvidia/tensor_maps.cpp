#include "backend/nvidia/tensor_maps.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backend/nvidia/driver.h"
#include "ir/hidden_arguments.h"

namespace despina::backend::nvidia {
namespace {

using ir::TensorMap;

/// All that the driver is told.
struct Request {
  TensorMap::Geometry geometry;
  std::array<uint32_t, TensorMap::kMaxRank> box{};
  unsigned rank = 0;
  int data_type = 0;
  int swizzle_bytes = 0;
  bool pads_with_nan = false;
  bool is_im2col = false;
  std::array<uint32_t, TensorMap::kMaxRank> steps{};
  std::array<int, TensorMap::kMaxRank> lower{};
  std::array<int, TensorMap::kMaxRank> upper{};

  friend bool operator==(const Request&, const Request&) = default;
};

Request request_for(const TensorMap& map, const TensorMap::Geometry& geometry) {
  Request request{.geometry = geometry,
                  .rank = static_cast<unsigned>(map.axes.size()),
                  .data_type = data_type_of(map),
                  .swizzle_bytes = map.swizzle_bytes,
                  .pads_with_nan = map.pads_with_nan,
                  .is_im2col = map.is_im2col};
  for (size_t axis = 0; axis < map.axes.size(); ++axis) {
    request.box[axis] = map.axes[axis].box;
    request.steps[axis] = map.axes[axis].step;
    request.lower[axis] = map.axes[axis].lower;
    request.upper[axis] = map.axes[axis].upper;
  }
  return request;
}

uint64_t hash_of(const Request& request) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const TensorMap::Geometry& geometry = request.geometry;
  uint64_t hash = geometry.base + request.data_type;
  for (size_t axis = 0; axis < request.rank; ++axis) {
    for (const uint64_t number :
         {geometry.extents[axis], geometry.strides[axis], uint64_t{request.box[axis]}}) {
      hash = (std::rotl(hash, 23) ^ number) * kGoldenRatio;
    }
  }
  return hash;
}

/// Drivers up to CUDA 13.1 set a bit that lets Blackwell fetch past the end of a small tensor. A
/// map's extents need not be those of the memory behind it, so any tensor may be small.
void forbid_overfetching(EncodedMap& encoded) {
  constexpr int kLastAffectedDriver = 13010;
  if (driver().version() <= kLastAffectedDriver) encoded.words[1] &= ~(uint64_t{1} << 21);
}

EncodedMap encode(const Request& request) {
  // The numbers are those of cuda.h.
  constexpr int kNoInterleave = 0;
  constexpr int kFetch128BytesToL2 = 2;

  EncodedMap encoded{};
  const TensorMap::Geometry& geometry = request.geometry;
  const CudaCalls& cuda = driver().cuda();
  if (cuda.encode_tensor_map == nullptr ||
      (request.is_im2col && cuda.encode_im2col_map == nullptr)) {
    throw NeedsPlainKernel("tensor maps need a driver for CUDA 12.0 or later");
  }
  const auto swizzle =
      static_cast<int>(std::bit_width(static_cast<unsigned>(request.swizzle_bytes) / 32));
  const auto call = [&](auto* function, auto... box) {
    return function(&encoded, request.data_type, request.rank, geometry.base,
                    geometry.extents.data(), &geometry.strides[1], box..., request.steps.data(),
                    kNoInterleave, swizzle, kFetch128BytesToL2, request.pads_with_nan ? 1 : 0);
  };
  const Result result = request.is_im2col ? call(cuda.encode_im2col_map, &request.lower[1],
                                                 &request.upper[1], request.box[0], request.box[1])
                                          : call(cuda.encode_tensor_map, request.box.data());
  if (result != kSuccess) throw NeedsPlainKernel("the driver refuses a tensor map");
  forbid_overfetching(encoded);
  return encoded;
}

/// Remembers recent encodings, one in each of a few places.
class Encoder {
 public:
  const EncodedMap& operator()(const Request& request) {
    Entry& entry = entries_[hash_of(request) >> (64 - kPlaceBits)];
    if (entry.request != request) entry = {encode(request), request};
    return entry.encoded;
  }

 private:
  static constexpr int kPlaceBits = 8;

  struct Entry {
    EncodedMap encoded;
    Request request;
  };

  std::vector<Entry> entries_ = std::vector<Entry>(1 << kPlaceBits);
};

struct ThreadState {
  Encoder encoder;
  std::vector<EncodedMap> maps;
};

}  // namespace

int data_type_of(const TensorMap& map) {
  // For each format, by the size of an element. Where only bits matter, any type of the size does.
  constexpr std::array<std::array<int, 4>, 6> kDataTypes = {
      {{0, 1, 2, 4}, {0, 1, 3, 5}, {0, 6, 7, 8}, {0, 9, 2, 4}, {0, 1, 11, 4}, {14}}};
  const int size = std::countr_zero(static_cast<unsigned>(map.element_bytes));
  return kDataTypes.at(static_cast<size_t>(map.format)).at(size);
}

void append_tensor_maps(const Code& code, std::span<const uint64_t> arguments,
                        std::vector<void*>& parameters) {
  thread_local ThreadState state;
  auto& [encoder, maps] = state;
  maps.clear();
  for (const TensorMap& map : code.tensor_maps) {
    maps.push_back(
        encoder(request_for(map, ir::geometry_of(map, code.parameter_types, arguments))));
  }
  for (EncodedMap& map : maps) parameters.push_back(&map);
}

}  // namespace despina::backend::nvidia
