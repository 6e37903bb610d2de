// AMD's matrix cores, as CDNA 2, CDNA 3 and RDNA 3 lay out their operands.
//
// For a product of `size` rows and columns, the lanes form groups of `size`. A lane's place in its
// group is its row of A and its column of B and D. On CDNA the groups share out K in equal runs,
// and take the rows of D in turn, four at a time. On RDNA both groups hold all of K, and take the
// rows of D in turn, one at a time.

#include <vector>

#include "check/simulator/program.h"
#include "despina/ir/builder.h"
#include "ir/evaluate.h"

namespace despina::check::simulator {
namespace {

using ir::Scalar;

float number_in(uint64_t word, size_t place, Scalar scalar) {
  const uint64_t bits = ir::truncated(word >> (place * ir::bit_width(scalar)), scalar);
  return scalar == Scalar::I8 ? static_cast<float>(ir::sign_extended(bits, scalar))
                              : static_cast<float>(ir::float_value(bits, scalar));
}

/// The numbers of A or B, with K as the fast index. Products of bytes are exact in f32.
std::vector<float> decode(const Row& operand, Scalar scalar, size_t size, size_t depth) {
  const size_t run = depth * size / kMostLanes;
  std::vector<float> numbers(size * depth);
  for (size_t lane = 0; lane < kMostLanes; ++lane) {
    for (size_t i = 0; i < run; ++i) {
      numbers[lane % size * depth + lane / size * run + i] = number_in(operand[lane], i, scalar);
    }
  }
  return numbers;
}

/// The same, for RDNA's several words in each lane.
std::vector<float> decode_copies(Warp& warp, std::span<const ir::Value> words, Scalar scalar) {
  constexpr size_t kSize = 16;
  std::vector<float> numbers;
  for (size_t lane = 0; lane < kSize; ++lane) {
    for (const ir::Value word : words) {
      const Row row = warp[word];
      ensure(row[lane] == row[lane + kSize], "a wave's halves give v_wmma different operands");
      for (size_t i = 0; i < kSize / words.size(); ++i) {
        numbers.push_back(number_in(row[lane], i, scalar));
      }
    }
  }
  return numbers;
}

}  // namespace

void run_wave_mma(Warp& warp, const ir::Op& op) {
  require_whole_warp(warp);
  const auto scalar = op.attribute<Scalar>(0);
  const auto depth = op.attribute<size_t>(1);
  const auto lanes = static_cast<size_t>(warp.width);
  const size_t size = op.results.size() == 16 ? 32 : 16;
  const size_t groups = lanes / size;
  const size_t words = (op.operands.size() - op.results.size()) / 2;
  const bool is_cdna = lanes == kMostLanes;
  const size_t in_turn = is_cdna ? 4 : 1;
  const auto factor = [&](size_t first) {
    return is_cdna ? decode(warp[op.operands[first]], scalar, size, depth)
                   : decode_copies(warp, std::span(op.operands).subspan(first, words), scalar);
  };
  const std::vector<float> a = factor(0);
  const std::vector<float> b = factor(words);
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Row c = warp[op.operands[2 * words + i]];
    const Row d = warp[op.results[i]];
    for (size_t lane = 0; lane < lanes; ++lane) {
      const size_t row = (i / in_turn * groups + lane / size) * in_turn + i % in_turn;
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
