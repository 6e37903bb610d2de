// tcgen05.mma, dense and without `.ws`.

#include <algorithm>
#include <cmath>

#include "matrices.h"
#include "tensor_memory.h"

namespace executor {
namespace {

constexpr int kCellRows = TensorMemory::kRowsInCell;

/// What the instruction's name says.
struct Kind {
  std::string_view name;
  int blocks;
  int scales;  ///< For each line; zero without block scaling.

  bool is_dense_fp4() const { return name == "mxf4" || name == "mxf4nvf4"; }
  int bits() const { return name == "tf32" ? 32 : name == "f16" ? 16 : is_dense_fp4() ? 4 : 8; }
  int depth() const { return 256 / bits(); }

  Type element(uint32_t code) const {
    using Names = std::array<std::string_view, 8>;
    const Names names = name == "tf32"   ? Names{"", "", "tf32"}
                        : name == "f16"  ? Names{"f16", "bf16"}
                        : name == "i8"   ? Names{"u8", "s8"}
                        : is_dense_fp4() ? Names{"", "e2m1"}
                                         : Names{"e4m3", "e5m2", "", "e2m3", "e3m2", "e2m1"};
    if (names[code].empty())
      fail("bad instruction descriptor: kind::", name, " has no type ", code);
    return type(names[code]);
  }
};

/// What the instruction descriptor says.
struct Shape {
  Shape(const Kind& kind, uint32_t word)
      : m(static_cast<int>(field(word, 24, 5)) << 4),
        n(static_cast<int>(field(word, 17, 6)) << 3),
        a(packing(kind, field(word, 7, 3), field(word, 15, 1) != 0)),
        b(packing(kind, field(word, 10, 3), field(word, 16, 1) != 0)),
        negates(field(word, 13, 1) != field(word, 14, 1)),
        saturates(field(word, 3, 1) != 0) {
    const uint32_t reserved = kind.scales != 0 ? 0x8700'004f : 0xe080'0047;
    if ((word & reserved) != 0)
      fail("bad instruction descriptor: reserved or unknown bits are set");
    if (kind.scales != 0) {
      scale = type(field(word, 23, 1) != 0 ? "ue8m0" : "ue4m3");
      scale_byte_of_a = field(word, 29, 2);
      scale_byte_of_b = field(word, 4, 2);
    } else {
      sum = type(std::array{"f16", "f32", "s32", "pred"}[field(word, 4, 2)]);
    }
    check(kind);
  }

  static Packing packing(const Kind& kind, uint32_t code, bool is_transposed) {
    const Type element = kind.element(code);
    return {element, element.is_float() && element.format.bits() < kind.bits() && kind.bits() == 8,
            is_transposed};
  }

  void check(const Kind& kind) const {
    const bool is_narrow = kind.name == "i8" && (n > 32 || kind.blocks == 2);
    const int unit = (is_narrow || (b.is_transposed && kind.bits() == 8) ? 16 : 8) * kind.blocks;
    const int rows = m / kind.blocks;
    if (n == 0 || n > 256 || n % unit != 0 || (rows != 128 && (rows != 64 || kind.scales != 0))) {
      fail("bad instruction descriptor, or one that the executor does not know: M is ", m,
           " and N ", n);
    }
    const bool takes_halves =
        kind.name == "f8f6f4" || (a.type.format == kF16 && b.type.format == kF16);
    const bool is_right_sum = kind.name == "i8"
                                  ? sum.is_signed()
                                  : sum.format == kF32 || (sum.format == kF16 && takes_halves);
    if (!is_right_sum) fail("bad instruction descriptor: the type of its sums");
    if (kind.is_dense_fp4() && (a.is_transposed || b.is_transposed)) {
      fail("bad instruction descriptor: dense 4-bit operands cannot be transposed");
    }
    if (kind.scales == 0) return;
    if ((scale.format != kUe8m0 && kind.scales != 4) ||
        (scale_byte_of_a | scale_byte_of_b) % kind.scales != 0) {
      fail("bad instruction descriptor: the type or the place of its scales");
    }
  }

  int m;
  int n;
  Packing a;
  Packing b;
  bool negates;
  bool saturates;
  Type sum = type("f32");
  Type scale;
  uint32_t scale_byte_of_a = 0;
  uint32_t scale_byte_of_b = 0;
};

class Product {
 public:
  Product(Step& step, const Kind& kind)
      : step_(step),
        kind_(kind),
        shape_(kind, step.uniform(3)),
        rows_(shape_.m / kind.blocks),
        halves_(kind.blocks == 2 && rows_ == 64 ? 2 : 1),
        read_(queued_access(step, Access::Kind::Read)),
        write_(queued_access(step, Access::Kind::Write)) {}

  void run() {
    size_t enabling = kind_.scales != 0 ? 6 : 4;
    if (step_.operands.at(enabling).is_list()) {
      for (const Operand& mask : step_.elements(enabling++)) {
        if (field(step_.in(mask)[step_.first_lane()], 0, 32) != 0)
          fail("the executor cannot disable lanes");
      }
    }
    accumulates_ = (step_.uniform(enabling) & 1) != 0;
    if (enabling + 1 < step_.operands.size())
      factor_ = std::ldexp(1, -static_cast<int>(step_.uniform(enabling + 1)));

    const std::vector<Block*> blocks = blocks_of_group(step_, kind_.blocks);
    // Each block of a pair has half of B's columns, and its own rows of A and D.
    Matrix b(0, kind_.depth());
    for (Block* const block : blocks) {
      const Matrix part = from_shared(*block, 2, shape_.b, shape_.n / kind_.blocks);
      b.values.insert(b.values.end(), part.values.begin(), part.values.end());
      b.lines += part.lines;
    }
    if (shape_.negates) b.negate();
    for (Block* const block : blocks) {
      for (int half = 0; half < halves_; ++half) multiply(*block, b, half);
    }
  }

 private:
  /// The lane of a row of A or D. Sixty-four rows take 16 lanes of each quarter; in a pair they
  /// take the first 64 lanes for the first half of N, and the rest for the second.
  uint32_t lane_of(TensorPlace base, int row, int half) const {
    const bool is_sparse = rows_ == 64 && halves_ == 1;
    if (base.row != 0 && !(is_sparse && base.row == 16))
      fail("misaligned access: a matrix starts at lane ", base.row);
    return is_sparse ? base.row + row / 16 * 32 + row % 16 : row + half * 64;
  }

  Matrix from_shared(Block& block, size_t operand, const Packing& packing, int lines) {
    const auto descriptor = Descriptor::of_tcgen05(step_.in(operand)[step_.first_lane()]);
    if ((descriptor.unit == 32) != (packing.is_transposed && kind_.bits() == 32)) {
      fail("bad matrix descriptor: transposed tf32, and nothing else, swizzles 32 bytes at a time");
    }
    return read_matrix(step_, block, descriptor, packing, 0, lines, kind_.depth(), read_);
  }

  Matrix from_tensor_memory(Block& block, int half) {
    const TensorPlace base(step_.uniform(1));
    if (shape_.a.is_transposed || base.row != TensorPlace(step_.uniform(0)).row) {
      fail("bad instruction descriptor: in tensor memory, A lies by rows and in the lanes of D");
    }
    const Type& type = shape_.a.type;
    const int bits = kind_.bits();
    Matrix a(rows_, kind_.depth());
    for (int row = 0; row < rows_; row += kCellRows) {
      for (int k = 0; k < a.depth; k += 32 / bits) {
        const TensorPlace place(lane_of(base, row, half), base.column + k * bits / 32);
        const uint32_t* const words = touch_column(step_, block, place, kCellRows, read_);
        for (int i = 0; i < kCellRows; ++i) {
          for (int j = 0; j < 32 / bits; ++j) {
            const uint32_t word = words[i] >> j * bits;
            a.at(row + i, k + j) =
                shape_.a.is_padded ? value_in_container(type, word) : type.value_of(word);
          }
        }
      }
    }
    return a;
  }

  /// Line i has its scales in lane i % 32 of column i / 32, and again in each other quarter.
  void apply_scales(Block& block, Matrix& matrix, size_t operand, uint32_t byte) {
    // Hardware ignores the top two bits, where some libraries keep the byte.
    const TensorPlace base(field(step_.uniform(operand), 0, 30));
    const int group = matrix.depth / kind_.scales;
    const uint64_t used = low_bits(8 * kind_.scales) << 8 * byte;
    for (int first = 0; first < matrix.lines; first += kCellRows) {
      const int count = std::min(kCellRows, matrix.lines - first);
      const auto in_quarter = [&](uint32_t quarter) {
        const TensorPlace place(base.row + quarter * 32 + first % 32, base.column + first / 32);
        return touch_column(step_, block, place, count, read_);
      };
      const std::array copies = {in_quarter(0), in_quarter(1), in_quarter(2), in_quarter(3)};
      for (int i = 0; i < count; ++i) {
        const uint32_t word = copies[0][i];
        for (const uint32_t* const copy : copies) {
          if (((copy[i] ^ word) & used) != 0)
            fail("bad scales: the quarters of tensor memory differ");
        }
        for (int j = 0; j < kind_.scales; ++j) {
          matrix.scale(first + i, j * group, group,
                       shape_.scale.value_of(field(word, (byte + j) * 8, 8)));
        }
      }
    }
  }

  void multiply(Block& block, Matrix b, int half) {
    const bool a_is_shared = step_.operands[1].kind != Operand::Kind::Address;
    Matrix a =
        a_is_shared ? from_shared(block, 1, shape_.a, rows_) : from_tensor_memory(block, half);
    if (kind_.scales != 0) {
      apply_scales(block, a, 4, shape_.scale_byte_of_a);
      apply_scales(block, b, 5, shape_.scale_byte_of_b);
    }
    const TensorPlace base(step_.uniform(0));
    const int columns = shape_.n / halves_;
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < rows_; row += kCellRows) {
        const TensorPlace place(lane_of(base, row, half), base.column + column);
        if (accumulates_) touch_column(step_, block, place, kCellRows, read_);
        uint32_t* const words = touch_column(step_, block, place, kCellRows, write_);
        for (int i = 0; i < kCellRows; ++i) {
          const double start = accumulates_ ? shape_.sum.value_of(words[i]) * factor_ : 0;
          const double sum = a.dot(row + i, b, half * columns + column, start);
          words[i] = static_cast<uint32_t>(bits_of_sum(shape_.sum, sum, shape_.saturates));
        }
      }
    }
  }

  Step& step_;
  const Kind& kind_;
  const Shape shape_;
  const int rows_;    ///< Of each block.
  const int halves_;  ///< Into which N is cut.
  const Access read_;
  const Access write_;
  bool accumulates_ = false;
  double factor_ = 1;
};

}  // namespace

Behaviour decode_tcgen05_mma(Mnemonic& mnemonic, int blocks) {
  const std::string_view name =
      mnemonic.take_any({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8", "kind::mxf8f6f4",
                         "kind::mxf4", "kind::mxf4nvf4"});
  if (name.empty()) mnemonic.refuse();
  Kind kind{name.substr(name.rfind(':') + 1), blocks, 0};
  if (kind.name.starts_with("mx")) {
    mnemonic.require({"block_scale"});
    const bool has_short_groups =
        kind.name == "mxf4nvf4" && !mnemonic.take_any({"block16", "scale_vec::4X"}).empty();
    if (!has_short_groups)
      mnemonic.take_any({"block32", kind.is_dense_fp4() ? "scale_vec::2X" : "scale_vec::1X"});
    kind.scales = kind.depth() / (has_short_groups ? 16 : 32);
  }
  // Reuse is only a permission.
  mnemonic.take_after("collector::a::");
  return {[=](Step& step) { Product(step, kind).run(); }, 5};
}

}  // namespace executor
