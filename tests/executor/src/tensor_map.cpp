#include "tensor_map.h"

#include <algorithm>
#include <cstring>

#include "step.h"

namespace executor {
namespace {

/// Sixteen 4-bit elements, which take up 16 bytes in shared memory.
constexpr uint8_t kPaddedNibbles = 14;

uint32_t swizzle_width(const TensorMap& map) {
  return kCellBytes << map.swizzle;
}

/// In shared memory.
uint32_t row_bytes(const TensorMap& map) {
  return map.element_code == kPaddedNibbles ? map.box[0] : map.box[0] * map.element().bits / 8;
}

void replace(TensorMap& map, std::string_view name, size_t axis, uint64_t value) {
  const auto word = static_cast<uint32_t>(value);
  if (name == "global_address") map.base = value;
  if (name == "global_stride") map.strides.at(axis) = value;
  if (name == "global_dim") map.last.at(axis) = word - 1;
  if (name == "box_dim") map.box.at(axis) = word;
  if (name == "element_stride") map.steps.at(axis) = word;
  if (name == "rank") map.last_axis = word;
  if (name == "elemtype") map.element_code = word;
  if (name == "interleave_layout") map.interleave = word;
  if (name == "swizzle_mode") map.swizzle = word;
  if (name == "swizzle_atomicity") map.atomicity = word;
  if (name == "fill_mode") map.fills_with_nan = word;
}

Behaviour replacement(Mnemonic& mnemonic) {
  mnemonic.require({"tile", "b1024"});
  const std::string_view name = mnemonic.take_any(
      {"global_address", "global_stride", "global_dim", "box_dim", "element_stride", "rank",
       "elemtype", "interleave_layout", "swizzle_mode", "swizzle_atomicity", "fill_mode"});
  if (name.empty()) mnemonic.refuse();
  const Space given = mnemonic.take_space();
  mnemonic.take_type();
  const auto run = [=](Step& step) {
    for (const int lane : step.lanes()) {
      uint64_t address = step.address(0, lane);
      const Space space = Step::resolve(given, address);
      uint8_t* const bytes = space == Space::Global
                                 ? step.launch.global.reach(address, sizeof(TensorMap))
                                 : step.touch(step.shared_place(space, address), sizeof(TensorMap),
                                              step.access(Access::Kind::Write, lane));
      TensorMap map;
      std::memcpy(&map, bytes, sizeof map);
      replace(map, name, static_cast<uint32_t>(step.in(1)[lane]),
              step.in(step.operands.back())[lane]);
      std::memcpy(bytes, &map, sizeof map);
    }
  };
  return {run, 2};
}

void copy_to_global(Step& step) {
  const int lane = step.first_lane();
  const uint8_t* const bytes =
      step.touch(step.shared_place(Space::Shared, 1, lane), sizeof(TensorMap),
                 step.access(Access::Kind::Read, Access::kWholeWarp));
  GlobalMemory& global = step.launch.global;
  global.write_async(global.reach(step.address(0, lane), sizeof(TensorMap)), bytes,
                     sizeof(TensorMap));
}

}  // namespace

Type TensorMap::element() const {
  static constexpr std::string_view kNames[] = {"u8",   "u16",  "u32",  "s32", "u64",
                                                "s64",  "f16",  "f32",  "f32", "f64",
                                                "bf16", "tf32", "tf32", "u4",  "u4"};
  if (element_code >= std::size(kNames)) fail("bad tensor map: unknown type ", element_code);
  return type(kNames[element_code]);
}

void TensorMap::check() const {
  if (interleave != 0 || swizzle > 3 || atomicity > 1) {
    fail("the executor does not know this tensor map's interleaving or swizzle");
  }
  if (last_axis >= kMostAxes) fail("bad tensor map: it has too many axes");
  if (base % kCellBytes != 0) fail("bad tensor map: its base is not a multiple of 16");
  for (size_t axis = 0; axis <= last_axis; ++axis) {
    if (box[axis] == 0 || box[axis] > (is_im2col != 0 && axis == 1 ? 1024 : 256))
      fail("bad tensor map: a box of ", box[axis]);
    if (steps[axis] != 1 && is_im2col == 0)
      fail("the executor does not know tensor maps that skip elements");
    if (axis != 0 && (strides[axis - 1] % kCellBytes != 0 || strides[axis - 1] >> 40 != 0)) {
      fail("bad tensor map: a stride of ", strides[axis - 1], " bytes");
    }
  }
  const uint32_t row = row_bytes(*this);
  if (row % kCellBytes != 0 || (swizzle != 0 && row > swizzle_width(*this))) {
    fail("bad tensor map: its box has rows of ", row, " bytes");
  }
}

void add_box(std::vector<Piece>& pieces, const TensorMap& map, std::span<const int32_t> corner,
             uint32_t& shared) {
  const int64_t bits = map.element().bits;
  if (corner[0] * bits % 128 != 0) fail("bad tensor copy: its rows start within 16 bytes");
  const uint32_t piece_bytes = map.element_code == kPaddedNibbles ? kCellBytes / 2 : kCellBytes;
  const int64_t extent_bytes = (int64_t{map.last[0]} + 1) * bits / 8;
  const uint32_t cells = row_bytes(map) / kCellBytes;
  const uint32_t width = swizzle_width(map);
  uint32_t rows = 1;
  for (size_t axis = 1; axis < corner.size(); ++axis) rows *= map.box[axis];

  for (uint32_t row = 0; row < rows; ++row) {
    uint64_t start = map.base;
    bool is_inside = true;
    for (uint32_t axis = 1, rest = row; axis < corner.size(); rest /= map.box[axis++]) {
      const int64_t index = int64_t{corner[axis]} + rest % map.box[axis];
      is_inside = is_inside && index >= 0 && index <= map.last[axis];
      start += index * map.strides[axis - 1];
    }
    for (uint32_t cell = 0; cell < cells; ++cell) {
      const int64_t byte = corner[0] * bits / 8 + int64_t{cell} * piece_bytes;
      const int64_t inside = is_inside && byte >= 0 ? extent_bytes - byte : 0;
      const uint32_t place =
          swizzled(shared + cell * kCellBytes, width, kCellBytes << map.atomicity);
      pieces.push_back({start + byte, place, piece_bytes,
                        static_cast<uint32_t>(std::clamp<int64_t>(inside, 0, piece_bytes))});
    }
    // A swizzled row takes up the swizzle's whole width.
    shared += std::max(cells * kCellBytes, width);
  }
}

void add_pixels(std::vector<Piece>& pieces, const TensorMap& map, std::span<const int32_t> corner,
                std::span<const int32_t> offsets, uint32_t shared) {
  if (offsets.size() + 2 != corner.size()) fail("bad tensor copy: wrong number of offsets");
  TensorMap of_one_pixel = map;
  std::fill(of_one_pixel.box.begin() + 1, of_one_pixel.box.end(), 1);
  std::vector<int32_t> base(corner.begin(), corner.end());
  const auto is_in_bounds = [&](size_t i) {
    return base[i + 1] >= map.lower[i] && base[i + 1] <= int64_t{map.last[i + 1]} + map.upper[i];
  };
  for (uint32_t pixel = 0; pixel < map.box[1]; ++pixel) {
    std::vector<int32_t> read = base;
    for (size_t i = 0; i < offsets.size(); ++i) {
      if (!is_in_bounds(i)) fail("bad tensor copy: im2col starts outside its bounding box");
      read[i + 1] += offsets[i];
    }
    add_box(pieces, of_one_pixel, read, shared);
    for (size_t i = 0; i <= offsets.size(); ++i) {
      base[i + 1] += static_cast<int32_t>(map.steps[i + 1]);
      if (i == offsets.size() || is_in_bounds(i)) break;
      base[i + 1] = map.lower[i];
    }
  }
}

Decoded decode_tensor_map(Mnemonic& mnemonic) {
  if (mnemonic.name() != "tensormap") return std::nullopt;
  if (mnemonic.take("replace")) return replacement(mnemonic);
  mnemonic.require({"cp_fenceproxy", "global", "shared::cta", "tensormap::generic", "release",
                    "sync", "aligned"});
  mnemonic.ignore_scope();
  return Behaviour{copy_to_global, 3, Behaviour::Meeting::WholeWarp};
}

}  // namespace executor
