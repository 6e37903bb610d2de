// mma.sync, and the loads and stores of its fragments.

#include <cstring>

#include "matrices.h"

namespace executor {
namespace {

constexpr auto kWholeWarp = Behaviour::Meeting::WholeWarp;

/// The scales of `.block_scale`, whose four operands follow C.
struct BlockScales {
  int count = 0;  ///< For each line.
  Type type;

  void apply(Step& step, Matrix& matrix, bool is_a) const {
    const size_t operand = is_a ? 4 : 6;
    const std::span<const Operand> selectors = step.elements(operand + 1, 2);
    const uint32_t byte = field(step.in(selectors[0])[0], 0, 16);
    const uint32_t thread = field(step.in(selectors[1])[0], 0, 16);
    if (byte % count != 0 || byte >= 4 || thread >= (is_a ? 2 : 4)) fail("bad selector of scales");
    const Lanes& words = step.in(step.elements(operand, 1)[0]);
    const int group = matrix.depth / count;
    for (int line = 0; line < matrix.lines; ++line) {
      const uint64_t word = words[line % 8 * 4 + (is_a ? thread * 2 + line / 8 : thread)];
      for (int i = 0; i < count; ++i) {
        matrix.scale(line, i * group, group, type.value_of(field(word, (byte + i) * 8, 8)));
      }
    }
  }
};

Behaviour product(Mnemonic& mnemonic) {
  mnemonic.require({"row", "col"});
  const std::array<int, 3> shape = mnemonic.take_shape();
  const std::string_view kind =
      mnemonic.take_any({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  const bool saturates = mnemonic.take("satfinite");
  const Type d = mnemonic.take_type();
  const Type a = mnemonic.take_type();
  const Type b = mnemonic.take_type();
  const Type c = mnemonic.take_type();
  const int bits = kind.ends_with("f8f6f4") ? 8 : a.bits;
  // The oldest shape for f16 has other fragments.
  if (shape[1] != 8 || shape[2] * bits < 128) mnemonic.refuse();
  BlockScales scales;
  if (mnemonic.take("block_scale")) {
    const std::string_view size =
        mnemonic.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
    scales = {size.empty() ? 8 / bits : size[size.size() - 2] - '0', mnemonic.take_type()};
  }
  const auto run = [=](Step& step) {
    Matrix left = read_fragment_of_a(step, 1, a, bits, shape[0], shape[2]);
    // B's columns lie as the rows of an A of eight do.
    Matrix right = read_fragment_of_a(step, 2, b, bits, shape[1], shape[2]);
    if (scales.count != 0) {
      scales.apply(step, left, true);
      scales.apply(step, right, false);
    }
    multiply_into_fragment(step, left, right, d, c, step.elements(3), saturates);
  };
  return {run, 4, kWholeWarp};
}

/// The matrices of `ldmatrix` or `stmatrix`. Each row has 16 bytes, at an address that one lane
/// gives.
class Rows {
 public:
  explicit Rows(Mnemonic& mnemonic)
      : shape_(mnemonic.take_shape()),
        count_(mnemonic.take_count('x', 1)),
        is_transposed_(mnemonic.take("trans")),
        space_(mnemonic.take_space()) {
    const bool is_square_of_halves = shape_[0] == 8 && shape_[1] == 8;
    if (!is_square_of_halves && mnemonic.take("b8x16")) {
      packed_bits_ = mnemonic.take_any({"b4x16_p64", "b6x16_p32"}) == "b4x16_p64" ? 4 : 6;
    } else {
      mnemonic.require({is_square_of_halves ? "b16" : "b8"});
    }
    if (!is_square_of_halves && is_transposed_ != (shape_[0] == 16)) mnemonic.refuse();
    rows_ = count_ * (shape_[0] == 16 && shape_[1] == 16 ? 16 : 8);
    if (rows_ > kLanes) mnemonic.refuse();
  }

  void load(Step& step) const {
    Bytes bytes{};
    const Access access = step.access(Access::Kind::Read, Access::kWholeWarp);
    for (int row = 0; row < rows_; ++row) {
      const uint8_t* const found = step.touch(place(step, 1, row), 2 * packed_bits_, access);
      for (int i = 0; i < 16; ++i) bytes[row][i] = element_at(found, packed_bits_, i);
    }
    int index = 0;
    for (const Operand& target : step.elements(0, rows_ / 8)) {
      Lanes& words = step.out(target);
      for (int lane = 0; lane < kLanes; ++lane) {
        words[lane] = 0;
        for (int i = 0; i < 4; ++i)
          words[lane] |= uint64_t{byte_of(bytes, index, lane, i)} << 8 * i;
      }
      ++index;
    }
  }

  void store(Step& step) const {
    Bytes bytes{};
    int index = 0;
    for (const Operand& source : step.elements(1, rows_ / 8)) {
      const Lanes& words = step.in(source);
      for (int lane = 0; lane < kLanes; ++lane) {
        for (int i = 0; i < 4; ++i) byte_of(bytes, index, lane, i) = words[lane] >> 8 * i;
      }
      ++index;
    }
    const Access access = step.access(Access::Kind::Write, Access::kWholeWarp);
    for (int row = 0; row < rows_; ++row) {
      step.touch(place(step, 0, row), kCellBytes, access, bytes[row].data());
    }
  }

 private:
  using Bytes = std::array<std::array<uint8_t, kCellBytes>, kLanes>;

  SharedPlace place(Step& step, size_t operand, int row) const {
    const SharedPlace found = step.shared_place(space_, operand, row);
    if (found.offset % kCellBytes != 0) fail("misaligned access: a row lies at a multiple of 16");
    return found;
  }

  /// Where a byte of a lane's register belongs.
  uint8_t& byte_of(Bytes& bytes, int index, int lane, int byte) const {
    const int group = lane / 4;
    const int member = lane % 4;
    if (!is_transposed_) return bytes[index * 8 + group][member * 4 + byte];
    if (shape_[0] == 8) return bytes[index * 8 + member * 2 + byte / 2][group * 2 + byte % 2];
    if (shape_[1] == 8) return bytes[index * 8 + member * 2 + byte % 2][group + byte / 2 * 8];
    return bytes[index / 2 * 16 + member * 4 + byte][group + index % 2 * 8];
  }

  std::array<int, 3> shape_;
  int count_;
  bool is_transposed_;
  Space space_;
  int packed_bits_ = 8;
  int rows_ = 0;
};

void transpose(Step& step) {
  const Lanes words = step.in(1);
  Lanes& result = step.out(0);
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto half = [&](int row) {
      return field(words[row * 4 + lane / 8], lane / 4 % 2 * 16, 16);
    };
    result[lane] = half(lane % 4 * 2) | half(lane % 4 * 2 + 1) << 16;
  }
}

}  // namespace

Decoded decode_warp_matrix(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  if (name != "mma" && name != "ldmatrix" && name != "stmatrix" && name != "movmatrix")
    return std::nullopt;
  mnemonic.require({"sync", "aligned"});
  if (name == "mma") return product(mnemonic);
  if (name == "movmatrix") {
    mnemonic.require({"m8n8", "trans", "b16"});
    return Behaviour{transpose, 2, kWholeWarp};
  }
  const Rows rows(mnemonic);
  if (name == "ldmatrix") return Behaviour{[=](Step& step) { rows.load(step); }, 2, kWholeWarp};
  return Behaviour{[=](Step& step) { rows.store(step); }, 2, kWholeWarp};
}

}  // namespace executor
