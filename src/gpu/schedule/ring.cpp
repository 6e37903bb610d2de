#include "gpu/schedule/ring.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int64_t kMbarrierBytes = 8;
constexpr int kWarpsInGroup = 4;

Value warp_number(ir::Folder& out, Block block) {
  const Value thread = out.make(Opcode::ThreadId, Scalar::I32, {});
  const Value warp = out.binary(Opcode::ShrU, thread, block.lane_bits);
  return out.make(Opcode::Shuffle, Scalar::I32, {warp, out.i32(0)},
                  {attribute(ShuffleKind::Index)});
}

}  // namespace

Value first_warp(ir::Folder& out, Block block) {
  return out.compare(Predicate::Eq, warp_number(out, block), 0);
}

void branch_to_fetchers(ir::Folder& out, Block block, const RegisterSplit& crew,
                        const std::function<void()>& fetch) {
  const bool passes_registers = crew.workers_registers != 0;
  const Value warp = warp_number(out, block);
  const int first_fetcher = 1 << block.warp_bits();
  out.when(out.compare(Predicate::Ge, warp, first_fetcher), [&] {
    if (passes_registers) out.effect(Opcode::SetRegisters, {}, {kFetchersRegisters});
    out.when(out.compare(Predicate::Eq, warp, first_fetcher), fetch);
    out.effect(Opcode::Exit, {});
  });
  if (passes_registers) out.effect(Opcode::SetRegisters, {}, {crew.workers_registers});
}

RingSignals::RingSignals(ir::Folder& out, Staging& staging, Block block, int slots,
                         int legs_with_turns)
    : out_(out),
      staging_(staging),
      slots_(slots),
      count_(2 * slots + 2 * legs_with_turns),
      buffer_(static_cast<int>(staging.size())) {
  const Type mbarriers(Scalar::I64, {std::bit_ceil(static_cast<unsigned>(count_))});
  staging.push_back({.type = mbarriers, .location = out.location(), .is_pipelined = true});
  const Value thread = out.make(Opcode::ThreadId, Scalar::I32, {});
  const Value lane = out.binary(Opcode::And, thread, (1 << block.lane_bits) - 1);
  const Value warp = warp_number(out, block);
  is_first_thread_ = out.compare(Predicate::Eq, thread, 0);
  is_first_lane_ = out.compare(Predicate::Eq, lane, 0);
  is_first_warp_ = out.compare(Predicate::Eq, warp, 0);
  group_ = out.binary(Opcode::ShrU, warp, log2_of(kWarpsInGroup));

  for (int i = 0; i < count_; ++i) {
    const int arrivals = i < slots ? 1 : i < 2 * slots ? 1 << block.warp_bits() : kWarpsInGroup;
    out.effect(Opcode::MbarInit, {address(out.i32(0)), is_first_thread_},
               {buffer_, i * kMbarrierBytes, arrivals});
  }
  out.effect(Opcode::FenceShared, {});
}

int64_t RingSignals::arrivals_offset() const {
  return slots_ * kMbarrierBytes;
}

int64_t RingSignals::turns_offset(int leg) const {
  return 2 * (arrivals_offset() + leg * kMbarrierBytes);
}

void RingSignals::wait_for_turn(int leg, Value iteration) const {
  const Value phase = out_.binary(Opcode::And, iteration, 1);
  out_.effect(Opcode::MbarWait, {address(group_), out_.boolean(true), phase},
              {buffer_, turns_offset(leg)});
}

void RingSignals::end_turn(int leg, Value iteration) const {
  // The first dot of all is in no turn. The trailing group's opens the leader's first.
  const Value had_turn = out_.binary(Opcode::Or, out_.compare(Predicate::Eq, group_, 0),
                                     out_.compare(Predicate::Ne, iteration, 0));
  const Value other = out_.binary(Opcode::Xor, group_, 1);
  out_.effect(Opcode::MbarArrive,
              {address(other), out_.binary(Opcode::And, is_first_lane_, had_turn)},
              {buffer_, turns_offset(leg)});
}

Value RingSignals::address(Value slot) const {
  const Value base = out_.make(Opcode::SharedBase, Scalar::I32, {}, {buffer_});
  return out_.binary(Opcode::Add, base, out_.binary(Opcode::Mul, slot, kMbarrierBytes));
}

void RingSignals::wait_until_full(Value slot, Value phase) const {
  out_.effect(Opcode::MbarWait, {address(slot), out_.boolean(true), phase}, {buffer_, 0});
}

void RingSignals::announce_arrival(Value slot, Value condition) const {
  out_.effect(Opcode::SyncWarp, {});
  out_.effect(Opcode::MbarArrive,
              {address(slot), out_.binary(Opcode::And, is_first_lane_, condition)},
              {buffer_, arrivals_offset()});
}

void RingSignals::wait_for_arrivals(Value slot, Value phase) const {
  out_.effect(Opcode::MbarWait, {address(slot), out_.boolean(true), phase},
              {buffer_, arrivals_offset()});
}

void RingSignals::fetch(std::span<const Fetch> fetches, Value slot) const {
  const Value elected = out_.make(Opcode::Elect, Scalar::I1, {});
  int64_t bytes = 0;
  for (const Fetch& fetch : fetches) bytes += staging_[fetch.buffer].type.bytes();
  out_.effect(Opcode::MbarExpect, {address(slot), elected, out_.i32(bytes)}, {buffer_, 0});
  for (const auto& [buffer, map, pieces] : fetches) {
    const Value base = out_.make(Opcode::SharedBase, Scalar::I32, {}, {buffer});
    const Value offset = out_.binary(Opcode::Mul, slot, staging_[buffer].slot_bytes());
    for (const BoxPiece& piece : pieces) {
      Values operands = {out_.binary(Opcode::Add, base, offset), elected, address(slot)};
      operands.insert(operands.end(), piece.coordinates.begin(), piece.coordinates.end());
      out_.effect(Opcode::TensorLoad, operands, {buffer, piece.offset, map, buffer_, 0});
    }
  }
}

void RingSignals::close() const {
  out_.effect(Opcode::SyncStaging, {});
  for (int64_t i = 0; i < count_; ++i) {
    out_.effect(Opcode::MbarInvalidate, {address(out_.i32(0)), is_first_thread_},
                {buffer_, i * kMbarrierBytes});
  }
}

}  // namespace despina::gpu
