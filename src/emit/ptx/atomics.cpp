// Atomic operations on global memory.

#include <algorithm>

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::AtomicKind;
using ir::Op;
using ir::Opcode;
using ir::Ordering;
using ir::Scalar;

// Every operation here has an Ordering and a Scope as its last two attributes.

Ordering ordering_of(const Op& op) {
  return op.attribute<Ordering>(op.attributes.size() - 2);
}

std::string_view scope_of(const Op& op) {
  static constexpr std::array<std::string_view, 3> scopes = {"cta", "gpu", "sys"};
  return scopes.at(op.attributes.back());
}

/// Such as "acq_rel.gpu".
std::string semantics(const Op& op) {
  static constexpr std::array orderings = {"relaxed.", "acquire.", "release.", "acq_rel."};
  return orderings.at(static_cast<size_t>(ordering_of(op))) + std::string(scope_of(op));
}

/// Such as "min.s32".
std::string atomic_operation(AtomicKind kind, Scalar scalar) {
  const std::string bits(name_of(width_of(scalar)));
  const std::string as_signed(signed_type(scalar));
  const std::string as_unsigned(unsigned_type(scalar));
  switch (kind) {
    case AtomicKind::Add: return "add." + as_unsigned;
    case AtomicKind::FAdd:
      return (ir::bit_width(scalar) == 16 ? "add.noftz." : "add.") +
             std::string(float_type(scalar));
    case AtomicKind::And: return "and." + bits;
    case AtomicKind::Or: return "or." + bits;
    case AtomicKind::Xor: return "xor." + bits;
    case AtomicKind::MinS: return "min." + as_signed;
    case AtomicKind::MinU: return "min." + as_unsigned;
    case AtomicKind::MaxS: return "max." + as_signed;
    case AtomicKind::MaxU: return "max." + as_unsigned;
    case AtomicKind::Exchange: return "exch." + bits;
    case AtomicKind::Store: break;
  }
  internal_error("unknown atomic operation");
}

/// `red` reads nothing, so it can neither give the old value nor acquire.
bool must_read(const Kernel& kernel, const Op& op) {
  const auto is_used = [&](ir::Value value) { return kernel.is_used(value); };
  return ordering_of(op) == Ordering::Acquire || ordering_of(op) == Ordering::AcquireRelease ||
         std::ranges::any_of(op.results, is_used);
}

/// Registers for the `count` old values, which are zero in the threads that are masked off.
Operands old_values(Kernel& kernel, const Op& op, size_t count) {
  Operands olds = kernel.outs(op);
  const Operand predicate = kernel.in(op.operands[1]);
  const bool is_masked = predicate.is_register() || is_false(predicate);
  for (size_t i = 0; i < olds.size(); ++i) {
    if (!is_masked || !kernel.is_used(op.results[i])) continue;
    kernel.move(olds[i], Operand::integer(0, olds[i].width));
  }
  const Width width = width_of(kernel.scalar(op.operands[2]));
  while (olds.size() < count) olds.push_back(kernel.registers.fresh(width));
  return olds;
}

void write_update(Kernel& kernel, const Op& op, std::string_view operation, Piece old,
                  Address address, Piece value) {
  const Guard guard{kernel.in(op.operands[1])};
  if (must_read(kernel, op) || operation.starts_with("exch")) {
    return kernel.line("#atom.#.global.# #,#,#", guard, semantics(op), operation, old, address,
                       value);
  }
  kernel.line("#red.#.global.# #,#", guard, semantics(op), operation, address, value);
}

void write_shared_atomic(Kernel& kernel, const Op& op) {
  const Address address = kernel.address(op.operands[0], op.attribute(1));
  const Operand value = kernel.in_register(op.operands[2]);
  const Operand old = old_values(kernel, op, 1).front();
  const std::string operation =
      atomic_operation(op.attribute<AtomicKind>(2), kernel.scalar(op.operands[2]));
  if (kernel.scalar(op.operands[2]) == Scalar::BF16) kernel.dialect.use(kTensorCopies);
  if (is_false(kernel.in(op.operands[1]))) return;
  kernel.line("#atom#.# #,#,#", Guard{kernel.in(op.operands[1])},
              shared_space(kernel, op.operands[0]), operation, old, address, value);
}

/// Before sm_90 there is no atomic addition of bf16.
void write_bf16_add_by_swapping(Kernel& kernel, const Op& op, Operand old, Address address,
                                Operand value) {
  constexpr int kOne = 0x3f80;
  const int retry = kernel.new_label();
  const int end = kernel.new_label();
  kernel.line("@!# bra $L#", kernel.in_register(op.operands[1]), end);
  kernel.line("ld.volatile.global.b16 #,#", old, address);
  kernel.place(retry);
  const Operand expected = kernel.compute(Width::B16, "mov.b16", old);
  const Operand one = kernel.compute(Width::B16, "mov.b16", kOne);
  const Operand sum = kernel.registers.fresh(Width::B16);
  write_arithmetic(kernel, "fma.rn", "bf16", sum, std::array{value, one, expected});
  kernel.line("atom.#.global.cas.b16 #,#,#,#", semantics(op), old, address, expected, sum);
  kernel.line("@# bra $L#", kernel.compute(Width::Predicate, "setp.ne.b16", old, expected), retry);
  kernel.place(end);
}

void write_scalar(Kernel& kernel, const Op& op, AtomicKind kind, Operand old, Address address,
                  Operand value) {
  const Scalar scalar = kernel.scalar(op.operands[2]);
  if (kind == AtomicKind::Store) {
    return kernel.line("#st.#.global.b# #,#", Guard{kernel.in(op.operands[1])}, semantics(op),
                       ir::bit_width(scalar), address, value);
  }
  if (scalar == Scalar::BF16 && !kernel.dialect.try_use(kBf16Instructions)) {
    return write_bf16_add_by_swapping(kernel, op, old, address, value);
  }
  write_update(kernel, op, atomic_operation(kind, scalar), old, address, value);
}

/// One instruction for two 16-bit floats.
void write_pair_add(Kernel& kernel, const Op& op, std::span<const Operand> olds, Address address,
                    std::span<const Operand> values) {
  const Operand pair = kernel.compute(Width::B32, "mov.b32", values);
  const Operand old = op.results.empty() ? kernel.registers.fresh(Width::B32)
                                         : kernel.compute(Width::B32, "mov.b32", 0);
  const Scalar scalar = kernel.scalar(op.operands[2]);
  write_update(kernel, op, atomic_operation(AtomicKind::FAdd, scalar) + "x2", old, address, pair);
  if (!op.results.empty()) kernel.line("mov.b32 #,#", olds, old);
}

/// Uses the widest addition that the target has.
void write_vector_add(Kernel& kernel, const Op& op, const Operands& olds, const Operands& values) {
  const Scalar scalar = kernel.scalar(op.operands[2]);
  const int bytes = ir::byte_width(scalar);
  const auto address = [&](size_t index) {
    return kernel.address(op.operands[0], op.attribute(0) + static_cast<int64_t>(index) * bytes);
  };
  if (values.size() * bytes > 4 && kernel.dialect.try_use(kVectorAtomics)) {
    const std::string operation = std::string(bytes == 2 ? "add.noftz.v" : "add.v") +
                                  std::to_string(values.size()) + "." +
                                  std::string(float_type(scalar));
    return write_update(kernel, op, operation, Piece(olds), address(0), Piece(values));
  }
  const bool has_pairs = scalar == Scalar::F16 ||
                         (scalar == Scalar::BF16 && kernel.dialect.try_use(kBf16Instructions));
  for (size_t i = 0; i < values.size(); i += has_pairs ? 2 : 1) {
    if (has_pairs) {
      write_pair_add(kernel, op, std::span(olds).subspan(i, 2), address(i),
                     std::span(values).subspan(i, 2));
    } else {
      write_scalar(kernel, op, AtomicKind::FAdd, olds[i], address(i), values[i]);
    }
  }
}

}  // namespace

void write_atomic_op(Kernel& kernel, const Op& op) {
  if (op.code == Opcode::AtomicShared) return write_shared_atomic(kernel, op);
  if (op.code == Opcode::Fence) {
    // Fences that only acquire or only release came with PTX 8.6, and cost the same.
    if (ordering_of(op) != Ordering::Relaxed) kernel.line("fence.acq_rel.#", scope_of(op));
    return;
  }
  const Operands values = kernel.in_registers(std::span(op.operands).subspan(2));
  const Operands olds = old_values(kernel, op, op.code == Opcode::AddGlobal ? values.size() : 1);
  const Operand predicate = kernel.in(op.operands[1]);
  if (is_false(predicate)) return;
  if (op.code == Opcode::AddGlobal) return write_vector_add(kernel, op, olds, values);

  const Address address = kernel.address(op.operands[0], 0);
  if (op.code == Opcode::Atomic) {
    return write_scalar(kernel, op, op.attribute<AtomicKind>(0), olds[0], address, values[0]);
  }
  kernel.line("#atom.#.global.cas.# #,#,#,#", Guard{predicate}, semantics(op),
              name_of(olds[0].width), olds[0], address, values[0], values[1]);
}

}  // namespace despina::emit::nvptx
