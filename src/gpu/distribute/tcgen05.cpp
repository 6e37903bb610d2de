#include "gpu/distribute/tcgen05.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// For the first warp alone.
constexpr uint32_t kAllThreadBits = ~0U;

Value reserved_address(const ValueTable& values) {
  ensure(static_cast<bool>(values.tmem_address), "tensor memory is used before it is opened");
  return values.tmem_address;
}

void reserve_columns(ThreadBuilder& out, int slot, int64_t columns) {
  out.function().buffers[slot].is_piped = true;
  in_warps_without(out, kAllThreadBits, [&] {
    out.effect(Opcode::Tcgen05Alloc, {out.buffer_base(slot)}, {slot, 0, columns});
    sync_tensor_memory(out, TmemSync::FenceBefore);
  });
}

/// The shuffle shows the assembler that all lanes have the same address.
Value read_reserved_address(ThreadBuilder& out, int slot) {
  sync_tensor_memory(out, TmemSync::FenceAfter);
  const Value read = out.make(Opcode::LoadShared, Scalar::I32, {out.buffer_base(slot)}, {slot, 0});
  return out.shuffle(ShuffleKind::Index, read, out.i32(0));
}

void free_columns(ThreadBuilder& out, Value address, int64_t columns) {
  in_warps_without(out, kAllThreadBits, [&] {
    sync_tensor_memory(out, TmemSync::FenceAfter);
    out.effect(Opcode::Tcgen05Free, {address}, {columns});
  });
}

}  // namespace

TmemMatrix matrix_in_tensor_memory(ThreadBuilder& out, const ValueTable& values, Value tmem,
                                   Value stage) {
  const Op& definition = *values.definitions[tmem.id];
  const bool is_window = definition.code == Opcode::TmemWindow;
  const Op& allocation = is_window ? *values.definitions[definition.operands[0].id] : definition;
  const Type& type = values.scheduled.type(tmem);
  Value address = out.binary(Opcode::Add, reserved_address(values), allocation.attribute(0));
  if (is_window) {
    address = out.binary(Opcode::Add, address, values.scalar(definition.operands[1]));
  } else if (type.count() > 1) {
    const Value offset = out.binary(Opcode::Mul, values.scalar(stage), stage_columns(type));
    address = out.binary(Opcode::Add, address, offset);
  }
  return {type, address, TmemOffsets(values.scheduled, definition)};
}

void sync_tensor_memory(ThreadBuilder& out, TmemSync kind) {
  out.effect(Opcode::Tcgen05Sync, {}, {attribute(kind)});
}

void in_warps_without(ThreadBuilder& out, uint32_t thread_bits, const std::function<void()>& emit) {
  if (thread_bits == 0) return emit();
  const Value thread = out.thread_id();
  const Value first = out.shuffle(ShuffleKind::Index, thread, out.i32(0));
  out.when(out.compare(Predicate::Eq, out.binary(Opcode::And, first, thread_bits), 0), emit);
}

bool lower_tensor_memory(ThreadBuilder& out, ValueTable& values, const Op& op) {
  switch (op.code) {
    case Opcode::TmemAlloc:
    case Opcode::TmemWindow: break;
    case Opcode::TmemReserve:
      reserve_columns(out, values.buffer(op.operands[0]), op.attribute(0));
      break;
    case Opcode::TmemOpen:
      values.tmem_address = read_reserved_address(out, values.buffer(op.operands[0]));
      break;
    case Opcode::TmemFree: free_columns(out, reserved_address(values), op.attribute(0)); break;
    case Opcode::TmemLoad: load_from_tensor_memory(out, values, op); break;
    case Opcode::TmemStore: store_to_tensor_memory(out, values, op); break;
    case Opcode::TmemMma: start_planned_product(out, values, op); break;
    default: return false;
  }
  return true;
}

}  // namespace despina::gpu
