// AMD's matrix cores, as the manuals of CDNA 2 and 3 lay out their operands.
//
// For a product of `size` rows and columns, the 64 lanes form groups of `size`. A lane's place in
// its group is its row of A and its column of B and D. The groups share out K in equal runs, and
// take the rows of D in turn, four at a time.

#include <vector>

#include "check/simulator/program.h"
#include "despina/ir/builder.h"
#include "ir/evaluate.h"

namespace despina::check::simulator {
namespace {

using ir::Scalar;

constexpr size_t kRowsInTurn = 4;

/// The numbers of A or B, with K as the fast index. Products of bytes are exact in f32.
std::vector<float> decode(const Row& operand, Scalar scalar, size_t size, size_t depth) {
  const size_t run = depth * size / kMostLanes;
  std::vector<float> numbers(size * depth);
  for (size_t lane = 0; lane < kMostLanes; ++lane) {
    for (size_t i = 0; i < run; ++i) {
      const uint64_t bits = ir::truncated(operand[lane] >> (i * ir::bit_width(scalar)), scalar);
      numbers[lane % size * depth + lane / size * run + i] =
          scalar == Scalar::I8 ? static_cast<float>(ir::sign_extended(bits, scalar))
                               : static_cast<float>(ir::float_value(bits, scalar));
    }
  }
  return numbers;
}

}  // namespace

void run_wave_mma(Warp& warp, const ir::Op& op) {
  require_whole_warp(warp);
  const auto scalar = op.attribute<Scalar>(0);
  const auto depth = op.attribute<size_t>(1);
  const size_t size = op.results.size() == kRowsInTurn ? 16 : 32;
  const size_t groups = kMostLanes / size;
  const std::vector<float> a = decode(warp[op.operands[0]], scalar, size, depth);
  const std::vector<float> b = decode(warp[op.operands[1]], scalar, size, depth);
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Row c = warp[op.operands[2 + i]];
    const Row d = warp[op.results[i]];
    for (size_t lane = 0; lane < kMostLanes; ++lane) {
      const size_t row = (i / kRowsInTurn * groups + lane / size) * kRowsInTurn + i % kRowsInTurn;
      const size_t column = lane % size;
      float sum = 0;
      for (size_t k = 0; k < depth; ++k) sum += a[row * depth + k] * b[column * depth + k];
      const auto before = static_cast<uint32_t>(c[lane]);
      d[lane] = scalar == Scalar::I8 ? before + static_cast<uint32_t>(static_cast<int32_t>(sum))
                                     : std::bit_cast<uint32_t>(std::bit_cast<float>(before) + sum);
    }
  }
}

}  // namespace despina::check::simulator
