// AMD's matrix cores, and the reads that transpose their operands.
//
// For a product of `size` rows and columns, the lanes form groups of `size`. A lane's place in its
// group is its row of A and its column of B and D. The groups share out K in turn, 16 bytes at a
// time at most, but that on RDNA 3 both hold all of it. They take the rows of D in turn too: one at
// a time for f64 and on RDNA 3, eight on RDNA 4, and else four. Group g has the scale of the gth 32
// of K.

#include <algorithm>
#include <cmath>
#include <vector>

#include "check/simulator/program.h"
#include "despina/ir/builder.h"
#include "ir/evaluate.h"
#include "ir/float_formats.h"
#include "ir/wave_mma.h"

namespace despina::check::simulator {
namespace {

using ir::Scalar;
using Factor = ir::WaveProduct::Factor;

constexpr int kScaledRun = 32;

double number_of(uint64_t bits, const Factor& factor) {
  if (factor.bits == 4) return ir::e2m1_value(bits);
  bits = ir::truncated(bits, factor.element);
  if (factor.element == Scalar::I8) return static_cast<double>(ir::sign_extended(bits, Scalar::I8));
  return ir::float_value(bits, factor.element);
}

double scale_of(uint64_t e8m0) {
  return e8m0 == 255 ? NAN : std::ldexp(1.0, static_cast<int>(e8m0) - 127);
}

class MatrixCore {
 public:
  MatrixCore(Warp& warp, const ir::WaveProduct& product)
      : warp_(warp),
        product_(product),
        has_copies_(warp.width < kMostLanes && product.run == 16),
        sharers_(has_copies_ ? 1 : warp.width / product.size),
        depth_(sharers_ * product.run) {}

  void run(const ir::Values& results, Scalar sum_type) {
    const std::vector<double> a = decode(product_.a);
    const std::vector<double> b = decode(product_.b);
    const int size = product_.size;
    const bool takes_single_rows = has_copies_ || sum_type == Scalar::F64;
    const int in_turn = takes_single_rows ? 1 : warp_.width == kMostLanes ? 4 : 8;
    for (int i = 0; i < std::ssize(results); ++i) {
      const Row c = warp_[product_.sums[i]];
      const Row d = warp_[results[i]];
      for (int lane = 0; lane < warp_.width; ++lane) {
        const int row = (i / in_turn * (warp_.width / size) + lane / size) * in_turn + i % in_turn;
        double sum = 0;
        for (int k = 0; k < depth_; ++k) sum += a[row * depth_ + k] * b[lane % size * depth_ + k];
        d[lane] = sum_type == Scalar::I32
                      ? static_cast<uint32_t>(c[lane] + static_cast<int32_t>(sum))
                      : ir::float_bits(ir::float_value(c[lane], sum_type) + sum, sum_type);
      }
    }
  }

 private:
  /// Of a lane's ith element, and then whatever follows it in its word.
  uint64_t bits_of(const Factor& factor, int lane, int i) const {
    if (factor.bits == 64) return warp_[factor.words[0]][lane] | warp_[factor.words[1]][lane] << 32;
    return warp_[factor.words[i * factor.bits / 32]][lane] >> (i * factor.bits % 32);
  }

  /// The numbers of A or B, with K as the fast index.
  std::vector<double> decode(const Factor& factor) const {
    const int size = product_.size;
    const int piece = std::min(product_.run, 128 / factor.bits);
    std::vector<double> numbers(static_cast<size_t>(size) * depth_);
    for (int lane = 0; lane < size * sharers_; ++lane) {
      for (int i = 0; i < product_.run; ++i) {
        const uint64_t bits = bits_of(factor, lane, i);
        ensure(!has_copies_ || bits == bits_of(factor, lane + size, i),
               "a wave's halves give v_wmma different operands");
        const int k = (i / piece * sharers_ + lane / size) * piece + i % piece;
        double number = number_of(bits, factor);
        if (factor.scale)
          number *= scale_of(warp_[factor.scale][lane % size + k / kScaledRun * size]);
        numbers[lane % size * depth_ + k] = number;
      }
    }
    return numbers;
  }

  Warp& warp_;
  const ir::WaveProduct& product_;
  const bool has_copies_;
  const int sharers_;  ///< The groups that share out K.
  const int depth_;
};

}  // namespace

void run_wave_mma(const Program& program, Warp& warp, const ir::Op& op) {
  require_whole_warp(warp);
  const ir::WaveProduct product(program.function, op);
  MatrixCore(warp, product).run(op.results, program.function.scalar(op.result()));
}

void run_load_transposed(Program& program, Warp& warp, const ir::Op& op) {
  constexpr size_t kColumns = 16;
  constexpr size_t kPieceBytes = 8;
  require_whole_warp(warp);
  const auto bytes = op.attribute<size_t>(2);
  for (int first = 0; first < warp.width; first += kColumns) {
    std::array<uint8_t, kColumns * kPieceBytes> matrix{};
    for (size_t piece = 0; piece < kColumns; ++piece) {
      const int lane = first + static_cast<int>(piece);
      const uint8_t* source = program.shared.read(shared_address(warp, op, lane), kPieceBytes,
                                                  program.access(warp, op, lane));
      std::copy_n(source, kPieceBytes, &matrix[piece * kPieceBytes]);
    }
    for (size_t column = 0; column < kColumns; ++column) {
      std::array<uint8_t, kPieceBytes> own{};
      for (size_t row = 0; row < kPieceBytes / bytes; ++row) {
        std::copy_n(&matrix[(row * kColumns + column) * bytes], bytes, &own[row * bytes]);
      }
      const auto words = std::bit_cast<std::array<uint32_t, 2>>(own);
      for (size_t i = 0; i < words.size(); ++i) warp[op.results[i]][first + column] = words[i];
    }
  }
}

}  // namespace despina::check::simulator
