#include "gpu/distribute/collisions.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// One round, between lanes that differ in one bit. Takes and returns a mask and a value.
Values merge_partners(ThreadBuilder& out, Value address, Value distance, Value mask, Value value) {
  // No element lies at an odd address.
  const Value offered = out.select(mask, address, out.constant(Scalar::I64, -1));
  const Value theirs = out.shuffle(ShuffleKind::Xor, offered, distance);
  const Value their_value = out.shuffle(ShuffleKind::Xor, value, distance);
  const Value collides = out.binary(Opcode::And, mask, out.compare(Predicate::Eq, theirs, address));
  const Value is_upper =
      out.compare(Predicate::Ne, out.binary(Opcode::And, out.thread_id(), distance), 0);
  const Value gives_way = out.binary(Opcode::And, collides, is_upper);
  const Value sum =
      out.binary(is_float(out.scalar(value)) ? Opcode::FAdd : Opcode::Add, value, their_value);
  return {out.binary(Opcode::Xor, mask, gives_way), out.select(collides, sum, value)};
}

/// The rounds run only if two neighbouring lanes collide, as they do among sorted or few indices.
Values merge_in_warp(ThreadBuilder& out, Value pointer, int neighbour, const Values& initial) {
  const Value address = out.cast(Opcode::Bitcast, pointer, Scalar::I64);
  const Value low_half = out.cast(Opcode::Trunc, address, Scalar::I32);
  const Value first = out.shuffle(ShuffleKind::Index, low_half, out.i32(0));
  const Value second = out.shuffle(ShuffleKind::Index, low_half, out.i32(neighbour));
  const Value seem_to_collide = out.compare(Predicate::Eq, first, second);
  const Value rounds = out.select(seem_to_collide, out.i32(out.block.lane_bits), out.i32(0));
  const Values operands = {out.i32(0), rounds, out.i32(1), initial[0], initial[1]};
  return out.loop(operands, {0, 1, 1}, [&](const Values& carried) {
    const Value distance = out.binary(Opcode::Shl, out.i32(1), carried[0]);
    return merge_partners(out, address, distance, carried[1], carried[2]);
  });
}

}  // namespace

void merge_collisions(ThreadBuilder& out, TileAccess& access, Values& values) {
  const auto kind = access.op.attribute<AtomicKind>(0);
  // Narrow floats would be rounded in another place.
  const bool adds = (kind == AtomicKind::Add || kind == AtomicKind::FAdd) &&
                    bit_width(out.scalar(values[0])) >= 32;
  const uint32_t own_lanes = ~copy_bits(out.block, access.layout) & (out.block.lanes() - 1);
  if (!adds || own_lanes == 0 || std::ssize(values) > out.target.tuning().most_merged_atomics)
    return;
  const int neighbour = 1 << std::countr_zero(own_lanes);
  for (size_t r = 0; r < values.size(); ++r) {
    const Value mask = out.binary(Opcode::And, access.masks[r], out.is_owner(access.layout));
    const Values merged = merge_in_warp(out, access.pointers[r], neighbour, {mask, values[r]});
    access.masks[r] = merged[0];
    values[r] = merged[1];
  }
}

}  // namespace despina::gpu
