#include "check/simulator/tensor_maps.h"

#include <algorithm>
#include <string>

namespace despina::check::simulator {

using ir::TensorMap;

void describe_map(Program& program, Warp& warp, const ir::Op& op, int lane) {
  constexpr uint32_t kMapBytes = 128;
  const std::array<uint8_t, SharedMemory::kChunk> scribble{};
  for (uint32_t byte = 0; byte < kMapBytes; byte += SharedMemory::kChunk) {
    program.shared.write(shared_address(warp, op, lane) + byte, scribble.data(),
                         SharedMemory::kChunk, program.access(warp, op, lane));
  }
  const auto field = [&](size_t i) { return static_cast<int64_t>(warp[op.operands[2 + i]][lane]); };
  TensorMap map = program.function.tensor_maps.at(op.attribute(2));
  const size_t rank = map.axes.size();
  bool is_empty = false;
  map.base = field(0);
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto extent = static_cast<int32_t>(field(1 + axis));
    is_empty |= extent < 1;
    map.axes[axis].extent = std::max(extent, 1);
    map.axes[axis].stride = axis == 0 ? 0 : field(rank + axis);
  }
  TensorMap::Geometry& geometry = warp.described_maps[op.attribute(2)] = map.evaluate({});
  if (!geometry.is_valid && !is_empty) {
    throw KernelFault(
        "bad descriptor: its base and strides must be multiples of 16 bytes, and its strides from "
        "0 to 2^40; fp4_padded needs multiples of 32 bytes, and of 64 in a row");
  }
  geometry.is_valid = !is_empty;
}

const TensorMap::Geometry& geometry_for(const Program& program, const Warp& warp, size_t map) {
  if (!program.function.tensor_maps.at(map).is_described) return program.launch.maps.at(map);
  const auto found = warp.described_maps.find(map);
  if (found == warp.described_maps.end()) {
    throw KernelFault("bad tensor copy: this warp has not described its map");
  }
  return found->second;
}

std::vector<Coordinates> im2col_pixels(const TensorMap& map, const TensorMap::Geometry& geometry,
                                       const Warp& warp, const ir::Op& load, int lane) {
  const size_t images = map.axes.size() - 1;
  const auto operands = std::span(load.operands).last(map.offset_count() + map.axes.size());
  const auto number = [&](size_t i) { return static_cast<int32_t>(warp[operands[i]][lane]); };
  const auto end_of = [&](size_t axis) {
    return static_cast<int64_t>(geometry.extents[axis]) + map.axes[axis].upper;
  };
  // The offsets share 16 bits.
  const int64_t offset_limit = int64_t{1} << (16 / map.offset_count());
  Coordinates at{};
  Coordinates offsets{};
  at[images] = number(operands.size() - 1);
  for (size_t axis = 1; axis < images; ++axis) {
    at[axis] = number(map.offset_count() + axis);
    offsets[axis] = number(axis - 1);
    if (offsets[axis] < 0 || offsets[axis] >= offset_limit) {
      throw KernelFault("bad tensor copy: an offset of im2col is " + std::to_string(offsets[axis]) +
                        ", not from 0 to " + std::to_string(offset_limit - 1));
    }
    if (at[axis] < map.axes[axis].lower || at[axis] >= end_of(axis)) {
      throw KernelFault("bad tensor copy: im2col starts at " + std::to_string(at[axis]) +
                        ", outside the corners of its descriptor");
    }
  }
  std::vector<Coordinates> pixels(map.axes[1].box);
  for (Coordinates& pixel : pixels) {
    std::ranges::transform(at, offsets, pixel.begin(), std::plus());
    for (size_t axis = 1; axis <= images; ++axis) {
      at[axis] += map.axes[axis].step;
      if (axis == images || at[axis] < end_of(axis)) break;
      at[axis] = map.axes[axis].lower;
    }
  }
  return pixels;
}

}  // namespace despina::check::simulator
