#include "gpu/layout/traffic.h"

#include <algorithm>
#include <cstdlib>

#include "despina/ir/builder.h"
#include "ir/evaluate.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr size_t kFirstElement = Type::kMaxIndexBits;
constexpr int kSectorBytes = 32;
constexpr int kLineBytes = 128;

/// Stands for a size, a stride or a loaded index: large, aligned, and unlike the next.
uint64_t typical_number(size_t seed) {
  constexpr uint64_t kUnit = 256;
  constexpr size_t kKinds = 61;
  return kUnit * (4 + seed * 7 % kKinds);
}

/// How many aligned blocks of that size the sorted addresses lie in.
int64_t blocks_touched(std::span<const uint64_t> addresses, uint64_t bytes) {
  int64_t count = 1;
  for (size_t i = 1; i < addresses.size(); ++i) {
    if (addresses[i] / bytes != addresses[i - 1] / bytes) ++count;
  }
  return count;
}

/// Lines that are a large power of two apart compete for the same part of each cache.
bool share_a_set(std::span<const uint64_t> addresses) {
  constexpr uint64_t kPeriod = 4096;
  const auto is_alike = [&](uint64_t address) { return (address - addresses[0]) % kPeriod == 0; };
  return addresses.front() != addresses.back() && std::ranges::all_of(addresses, is_alike);
}

}  // namespace

TrafficModel::TrafficModel(const Function& function, const Definitions& definitions)
    : function_(function), definitions_(definitions) {
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::For) return;
    const Values& arguments = op.regions[0].arguments;
    initial_[arguments[0].id] = op.operands[0];
    for (size_t i = 1; i < arguments.size(); ++i) {
      initial_[arguments[i].id] = op.operands[kLoopBounds + i - 1];
    }
  });
}

TrafficModel::Samples TrafficModel::samples_of(Value value, int depth) {
  const auto found = known_.find(value.id);
  if (found != known_.end()) return found->second;
  return known_.emplace(value.id, work_out(value, depth + 1)).first->second;
}

TrafficModel::Samples TrafficModel::work_out(Value value, int depth) {
  constexpr int kDeepest = 100;
  const Type type = function_.type(value);
  const Op* const op = depth < kDeepest ? definitions_[value.id] : nullptr;
  const auto initial = initial_.find(value.id);
  if (initial != initial_.end() && depth < kDeepest) return samples_of(initial->second, depth);

  Samples samples{};
  const auto is = [&](Opcode code) { return op != nullptr && op->code == code; };
  if (is(Opcode::ProgramId)) return samples;
  if (is(Opcode::Iota)) {
    samples.fill(op->attribute<uint64_t>(0));
    for (int bit = 0; bit < type.index_bits(); ++bit) samples[bit] += mask_of(bit);
  } else if (op != nullptr && is_view(op->code)) {
    const Samples source = samples_of(op->operands[0], depth);
    const BitMap to_source = operand_bits(function_, *op);
    samples.fill(source[kFirstElement]);
    for (int bit = 0; bit < type.index_bits(); ++bit) {
      if (to_source[bit] != kNoBit) samples[bit] = source[to_source[bit]];
    }
  } else if (op != nullptr && has(op->code, Elementwise) && !is(Opcode::LibCall)) {
    std::array<Samples, 3> in{};
    for (size_t i = 0; i < op->operands.size(); ++i) in.at(i) = samples_of(op->operands[i], depth);
    evaluate_each(scalar_op(function_, *op), in[0].data(), in[1].data(), in[2].data(),
                  samples.data(), samples.size());
  } else {
    samples.fill(truncated(typical_number(value.id), type.scalar()));
    for (int bit = 0; bit < type.index_bits(); ++bit) {
      samples[bit] = truncated(typical_number(value.id + 1 + bit), type.scalar());
    }
  }
  return samples;
}

int64_t TrafficModel::step_of(Value pointer, int bit) {
  if (bit == kNoBit) return 0;
  const Samples samples = samples_of(pointer, 0);
  return static_cast<int64_t>(samples[bit] - samples[kFirstElement]);
}

int64_t TrafficModel::cost_of(const Op& access, const AccessShape& shape, const Layout& layout) {
  // L2 must merge a part of a sector with the rest.
  constexpr int64_t kPartialSectorCost = 2;
  const Value pointer = access.operands[0];
  const int shift = function_.type(pointer).axis_shift(shape.axis);
  const int64_t run = int64_t{1} << std::countr_one(layout.registers >> shift);
  const int64_t vector = std::min(run, shape.vector);

  // The last instruction of the last warp shows rows that start unaligned, as the first does not.
  const uint32_t elsewhere = layout.registers | layout.selected_by(function_.block.lane_bits);
  std::vector<uint64_t> addresses = {0};
  for (const int bit : bits_of(elsewhere & ~(static_cast<uint32_t>(vector - 1) << shift))) {
    addresses[0] += static_cast<uint64_t>(step_of(pointer, bit));
  }
  for (int t = 0; t < function_.block.lane_bits; ++t) {
    const auto step = static_cast<uint64_t>(step_of(pointer, layout.thread[t]));
    for (size_t i = 0, count = addresses.size(); i < count; ++i) {
      addresses.push_back(addresses[i] + step);
    }
  }
  std::ranges::sort(addresses);
  const int64_t instructions = layout.register_count() / vector;
  if (access.code == Opcode::Load) {
    return instructions * blocks_touched(addresses, kLineBytes) * (share_a_set(addresses) ? 2 : 1);
  }
  const int64_t sectors = blocks_touched(addresses, kSectorBytes);
  const int64_t filled = blocks_touched(addresses, 1) * vector * shape.element_bytes / kSectorBytes;
  return instructions * (sectors + kPartialSectorCost * std::max<int64_t>(sectors - filled, 0));
}

int64_t TrafficModel::cost_of_exchange(const AccessShape& shape, const Layout& layout) {
  // One side of a transposition goes an element at a time, and the barrier stalls both.
  constexpr int64_t kBarrierCost = 8;
  const int64_t elements = layout.register_count();
  return kBarrierCost + 2 * elements + elements * shape.element_bytes / 4;
}

bool TrafficModel::repeats_within_threads(const Op& access, const Layout& layout) {
  const auto stays = [&](int bit) { return step_of(access.operands[0], bit) == 0; };
  return access.code == Opcode::Load && std::ranges::any_of(bits_of(layout.registers), stays);
}

Layout TrafficModel::densest_layout(const Op& access, const AccessShape& shape, int64_t vector) {
  const Value pointer = access.operands[0];
  const Type tile = function_.type(pointer);
  const auto in_vector = static_cast<uint32_t>(vector - 1) << tile.axis_shift(shape.axis);
  std::vector<int> bits = bits_of(static_cast<uint32_t>(tile.size() - 1) & ~in_vector);
  std::ranges::stable_sort(bits, {}, [&](int bit) {
    const auto step = static_cast<uint64_t>(step_of(pointer, bit));
    return std::min(step, -step);
  });
  Layout layout;
  const auto selected = std::min<size_t>(bits.size(), function_.block.thread_bits);
  for (size_t t = 0; t < selected; ++t) layout.thread[t] = static_cast<int8_t>(bits[t]);
  layout.fill_registers(tile.index_bits());
  return layout;
}

}  // namespace despina::gpu
