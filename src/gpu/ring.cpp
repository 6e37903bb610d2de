#include "gpu/ring.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int64_t kMbarrierBytes = 8;

}  // namespace

Value first_warp(opt::Folder& out, Block block) {
  const Value thread = out.make(Opcode::ThreadId, Scalar::I32, {});
  const Value first_lane =
      out.make(Opcode::Shuffle, Scalar::I32, {thread, out.i32(0)}, {attribute(ShuffleKind::Index)});
  return out.compare(Predicate::LtU, first_lane, 1 << block.lane_bits);
}

RingSignals::RingSignals(opt::Folder& out, Staging& staging, Block block, int slots)
    : out_(out), staging_(staging), slots_(slots), buffer_(static_cast<int>(staging.size())) {
  const auto count = static_cast<int64_t>(std::bit_ceil(2U * slots));
  staging.push_back(
      {.type = Type(Scalar::I64, {count}), .location = out.location(), .is_pipelined = true});
  const Value thread = out.make(Opcode::ThreadId, Scalar::I32, {});
  const Value lane = out.binary(Opcode::And, thread, (1 << block.lane_bits) - 1);
  is_first_thread_ = out.compare(Predicate::Eq, thread, 0);
  is_first_lane_ = out.compare(Predicate::Eq, lane, 0);
  is_first_warp_ = first_warp(out, block);

  const Values operands = {address(out.i32(0)), is_first_thread_};
  for (int64_t slot = 0; slot < slots; ++slot) {
    out.effect(Opcode::MbarInit, operands, {buffer_, slot * kMbarrierBytes, 1});
    out.effect(Opcode::MbarInit, operands,
               {buffer_, arrivals_offset() + slot * kMbarrierBytes, 1 << block.warp_bits()});
  }
  out.effect(Opcode::FenceShared, {});
  out.effect(Opcode::Barrier, {});
}

int64_t RingSignals::arrivals_offset() const {
  return slots_ * kMbarrierBytes;
}

Value RingSignals::address(Value slot) const {
  const Value base = out_.make(Opcode::SharedBase, Scalar::I32, {}, {buffer_});
  return out_.binary(Opcode::Add, base, out_.binary(Opcode::Mul, slot, kMbarrierBytes));
}

void RingSignals::wait_until_full(Value slot, Value phase) const {
  out_.effect(Opcode::MbarWait, {address(slot), out_.boolean(true), phase}, {buffer_, 0});
}

void RingSignals::announce_arrival(Value slot) const {
  out_.effect(Opcode::SyncWarp, {});
  out_.effect(Opcode::MbarArrive, {address(slot), is_first_lane_}, {buffer_, arrivals_offset()});
}

void RingSignals::wait_for_arrivals(Value slot, Value phase) const {
  out_.effect(Opcode::MbarWait, {address(slot), out_.boolean(true), phase},
              {buffer_, arrivals_offset()});
}

void RingSignals::fetch(std::span<const Fetch> fetches, Value slot) const {
  const Value elected = out_.make(Opcode::Elect, Scalar::I1, {});
  int64_t bytes = 0;
  for (const Fetch& fetch : fetches) {
    const Type type = staging_[fetch.buffer].type;
    bytes += type.size() * byte_width(type.scalar());
  }
  out_.effect(Opcode::MbarExpect, {address(slot), elected, out_.i32(bytes)}, {buffer_, 0});
  for (const auto& [buffer, box] : fetches) {
    const Value base = out_.make(Opcode::SharedBase, Scalar::I32, {}, {buffer});
    const Value offset = out_.binary(Opcode::Mul, slot, staging_[buffer].slot_bytes());
    for (const BoxPiece& piece : box.pieces) {
      Values operands = {out_.binary(Opcode::Add, base, offset), elected, address(slot)};
      operands.insert(operands.end(), piece.coordinates.begin(), piece.coordinates.end());
      out_.effect(Opcode::TensorLoad, operands, {buffer, piece.offset, box.map, buffer_, 0});
    }
  }
}

void RingSignals::close() const {
  out_.effect(Opcode::Barrier, {});
  for (int64_t i = 0; i < int64_t{2} * slots_; ++i) {
    out_.effect(Opcode::MbarInvalidate, {address(out_.i32(0)), is_first_thread_},
                {buffer_, i * kMbarrierBytes});
  }
}

}  // namespace despina::gpu
