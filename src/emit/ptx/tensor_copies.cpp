// TMA, and the mbarriers on which copies report.

#include <array>
#include "emit/ptx/kernel.h"
#include "ir/authored.h"
#include "ir/cluster.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;

void write_wait(Kernel& kernel, const Op& op, Address address) {
  const Operand predicate = kernel.in(op.operands[1]);
  const int retry = kernel.new_label();
  const int end = kernel.new_label();
  const Operand done = kernel.registers.fresh(Width::Predicate);
  if (predicate.is_register()) kernel.line("@!# bra $L#", predicate, end);
  kernel.place(retry);
  kernel.line("mbarrier.#_wait.parity.shared.b64 #,#,#",
              kernel.dialect.try_use(kSuspendingWait) ? "try" : "test", done, address,
              kernel.in(op.operands[2]));
  if (kernel.deadline) {
    const Operand now = kernel.compute(Width::B64, "mov.u64", "%globaltimer");
    kernel.line("setp.gt.or.u64 #,#,#,#", done, now, kernel.deadline, done);
  }
  kernel.line("@!# bra $L#", done, retry);
  if (predicate.is_register()) kernel.place(end);
}

/// A map that the launch builds is a kernel parameter, which TMA reads in place through its generic
/// address.
Operand map_address(Kernel& kernel, int64_t map) {
  if (kernel.function.tensor_maps[map].is_described) return described_map_address(kernel, map);
  const Operand address = kernel.registers.fresh(Width::B64);
  kernel.line("mov.b64 #,$map#", address, map);
  kernel.line("cvta.param.u64 #,#", address, address);
  return address;
}

void write_box_copy(Kernel& kernel, const Op& op) {
  const Guard guard{predicate_of(kernel, op)};
  if (is_false(guard.predicate)) return;
  const bool loads = op.code == Opcode::TensorLoad;
  const Address box = kernel.address(op.operands[0], op.attribute(1));
  const Operand map = map_address(kernel, op.attribute(2));
  const ir::TensorMap& used = kernel.function.tensor_maps[op.attribute(2)];
  const Operands coordinates =
      kernel.in_registers(std::span(op.operands).subspan((loads ? 3 : 2) + used.offset_count()));
  if (!loads && op.attributes.size() > 3) {
    static constexpr std::array<std::string_view, 9> kinds = {"add", "add", "and", "or", "xor",
                                                              "min", "min", "max", "max"};
    return kernel.line("#cp.reduce.async.bulk.tensor.#d.global.shared::cta.#.bulk_group [#,#],#",
                       guard, coordinates.size(), kinds.at(op.attribute<size_t>(3)), map,
                       coordinates, box);
  }
  std::string_view mode = used.is_im2col ? ".im2col" : "";
  if (ir::copies_rows(kernel.function, op)) {
    kernel.dialect.use(loads ? kRowGather : kRowScatter);
    mode = loads ? ".tile::gather4" : ".tile::scatter4";
  }
  if (!loads) {
    return kernel.line("#cp.async.bulk.tensor.#d.global.shared::cta#.bulk_group [#,#],#", guard,
                       used.axes.size(), mode, map, coordinates, box);
  }
  Operands offsets;
  for (const ir::Value offset : std::span(op.operands).subspan(3, used.offset_count())) {
    offsets.push_back(kernel.compute(Width::B16, "cvt.u16.u32", kernel.in_register(offset)));
  }
  const Address mbarrier = kernel.address(op.operands[2], op.attribute(4));
  const bool multicasts = ir::is_multicast(kernel.function, op);
  const bool is_for_pair = kernel.match(op.operands[2], Opcode::MapShared) != nullptr;
  const bool is_local = !multicasts && !is_for_pair && kernel.dialect.try_use(kLocalTensorCopies);
  const Operand blocks = multicasts ? kernel.in_register(op.operands[1]) : Operand{};
  if (multicasts) kernel.dialect.use(kMulticast);
  kernel.body.add(
      "#cp.async.bulk.tensor.#d.shared::#.global#.mbarrier::complete_tx::bytes## #,[#,#],#", guard,
      used.axes.size(), is_local ? "cta" : "cluster", mode, multicasts ? ".multicast::cluster" : "",
      is_for_pair ? ".cta_group::2" : "", box, map, coordinates, mbarrier);
  if (used.is_im2col) kernel.body.add(",#", offsets);
  if (multicasts) kernel.body.add(",#", blocks);
  kernel.line("");
}

void write_box_prefetch(Kernel& kernel, const Op& op) {
  const Guard guard{kernel.in(op.operands[0])};
  if (is_false(guard.predicate)) return;
  const Operand map = map_address(kernel, op.attribute(0));
  const Operands coordinates = kernel.in_registers(std::span(op.operands).subspan(1));
  kernel.line("#cp.async.bulk.prefetch.tensor.#d.L2.global [#,#]", guard, coordinates.size(), map,
              coordinates);
}

}  // namespace

void write_mbarrier_op(Kernel& kernel, const Op& op) {
  kernel.dialect.use(op.code == Opcode::MbarExpect ? kTensorCopies : kMbarriers);
  const Guard guard{kernel.in(op.operands[1])};
  if (is_false(guard.predicate)) return;
  const Address address = kernel.address(op.operands[0], op.attribute(1));
  const std::string_view space = shared_space(kernel, op.operands[0]);
  switch (op.code) {
    case Opcode::MbarInit:
      return kernel.line("#mbarrier.init.shared.b64 #,#", guard, address, op.attribute(2));
    case Opcode::MbarInvalidate: return kernel.line("#mbarrier.inval.shared.b64 #", guard, address);
    case Opcode::MbarArrive:
      if (op.attributes.size() == 2) {
        return kernel.line("#mbarrier.arrive#.b64 _,#", guard, space, address);
      }
      kernel.dialect.use(kTensorCopies);
      return kernel.line("#mbarrier.arrive#.b64 _,#,#", guard, space, address, op.attribute(2));
    case Opcode::MbarExpect:
      return kernel.line("#mbarrier.arrive.expect_tx#.b64 _,#,#", guard, space, address,
                         kernel.in(op.operands[2]));
    case Opcode::MbarBring:
      kernel.dialect.use(kClusters);
      kernel.line("#fence.acq_rel.cluster", guard);
      return kernel.line("#mbarrier.complete_tx.relaxed.cluster#.b64 #,#", guard, space, address,
                         kernel.in(op.operands[2]));
    case Opcode::MbarTrack:
      return kernel.line("#cp.async.mbarrier.arrive#.shared.b64 #", guard,
                         op.attributes.size() == 2 ? ".noinc" : "", address);
    default: return write_wait(kernel, op, address);
  }
}

void write_tensor_op(Kernel& kernel, const Op& op) {
  kernel.dialect.use(kTensorCopies);
  switch (op.code) {
    case Opcode::TensorCommit: return kernel.line("cp.async.bulk.commit_group");
    case Opcode::TensorWait:
      return kernel.line("cp.async.bulk.wait_group# #", op.attribute<bool>(1) ? ".read" : "",
                         op.attribute(0));
    case Opcode::TensorPrefetch: return write_box_prefetch(kernel, op);
    default: return write_box_copy(kernel, op);
  }
}

}  // namespace despina::emit::nvptx
