// Regions, the operations that hold them, and the choice of a writer for every other operation.

#include <algorithm>
#include <set>
#include <utility>

#include "despina/ir/builder.h"
#include "emit/ptx/kernel.h"
#include "emit/ptx/libdevice.h"
#include "ir/cluster.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Scalar;

/// Where paths meet, ptxas takes -1 for the bits of 1.0, and the largest i32 for its own negation
/// or complement.
bool is_mistaken_at_joins(Operand operand) {
  const auto bits = static_cast<int32_t>(operand.value);
  return !operand.is_register() && operand.width == Width::B32 && (bits == -1 || bits == INT32_MAX);
}

/// Moves all values at once: a source may be another move's destination.
void move_all(Kernel& kernel, const Operands& destinations, std::span<const ir::Value> values) {
  Operands sources = kernel.in(values);
  std::set<std::pair<Width, int64_t>> overwritten;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (sources[i] == destinations[i]) continue;
    overwritten.emplace(destinations[i].width, destinations[i].value);
  }
  for (Operand& source : sources) {
    if (is_mistaken_at_joins(source))
      source = kernel.compute(Width::B32, "selp.b32", 0, source, kernel.hidden_false());
    if (!source.is_register() || !overwritten.contains({source.width, source.value})) continue;
    const Operand saved = kernel.registers.fresh(source.width);
    kernel.move(saved, source);
    source = saved;
  }
  for (size_t i = 0; i < sources.size(); ++i) kernel.move(destinations[i], sources[i]);
}

void assign_all(Kernel& kernel, std::span<const ir::Value> values, const Operands& homes) {
  for (size_t i = 0; i < values.size(); ++i) kernel.registers.assign(values[i], homes[i]);
}

/// Gives `values` registers that hold `sources`, and returns them.
Operands pass_on(Kernel& kernel, std::span<const ir::Value> values,
                 std::span<const ir::Value> sources) {
  Operands homes;
  for (size_t i = 0; i < values.size(); ++i) {
    homes.push_back(kernel.registers.inherit(values[i], sources[i]));
  }
  move_all(kernel, homes, sources);
  return homes;
}

/// Whether the operation decides if some wgmma is reached: by holding it, or by returning before.
bool guards_group_mma(const Kernel& kernel, const Op& control) {
  if (!kernel.has_group_mma) return false;
  bool multiplies = false;
  bool returns = false;
  bool fetches = false;
  for (const ir::Region& region : control.regions) {
    ir::walk(region, [&](const Op& op) {
      multiplies |= op.code == Opcode::Wgmma;
      returns |= op.code == Opcode::Exit;
      fetches |= op.code == Opcode::TensorLoad;
    });
  }
  // The branch in which producer warps end depends on the thread's number, so nothing decides it.
  return multiplies || (returns && !fetches);
}

void branch_unless(Kernel& kernel, const Op& control, Operand condition, int label) {
  condition = kernel.in_register(condition);
  // From 12.4, when ptxas finds that a wgmma cannot be reached, it drops the values that its sums
  // had before.
  if (guards_group_mma(kernel, control)) condition = kernel.undecidable(condition);
  kernel.line("@!# bra $L#", condition, label);
}

/// The index from which one more step would reach `stop`. It saturates, so that a loop whose index
/// would overflow still ends.
Operand last_start(Kernel& kernel, Operand stop, Operand step, Scalar scalar, bool counts_down) {
  const Width width = width_of(scalar);
  const Scalar held = width == Width::B16 ? Scalar::I16 : scalar;
  const int64_t lowest = ir::sign_extended(uint64_t{1} << (ir::bit_width(held) - 1), held);
  const int64_t end = counts_down ? ~lowest : lowest;
  const std::string_view type = signed_type(scalar);
  const Operand limit = kernel.registers.fresh(width);
  kernel.line("add.# #,#,#", type, limit, step, end);
  kernel.line("#.# #,#,#", counts_down ? "min" : "max", type, limit, limit, stop);
  kernel.line("sub.# #,#,#", type, limit, limit, step);
  return limit;
}

/// Whether the index can take its step past `stop` before it is tested. The assembler unrolls only
/// loops of that form.
bool may_step_past(Operand stop, Operand step, Scalar scalar) {
  if (!step.is_integer()) return false;
  if (step.value == 1 || step.value == -1) return true;
  int64_t beyond = 0;
  return stop.is_integer() && !__builtin_add_overflow(stop.value, step.value, &beyond) &&
         beyond == ir::sign_extended(ir::truncated(beyond, scalar), scalar);
}

/// Unrolling such a loop gains nothing, and can double the time that the assembler takes.
bool only_fills_pipe(const ir::Region& body) {
  bool copies = false;
  bool works = false;
  ir::walk(body, [&](const Op& op) {
    copies |= op.code == Opcode::CpAsync || op.code == Opcode::TensorLoad;
    works |=
        op.code == Opcode::MmaSync || op.code == Opcode::Wgmma || op.code == Opcode::LoadShared;
  });
  return copies && !works;
}

void write_for(Kernel& kernel, const Op& op) {
  const ir::Region& body = op.regions.front();
  const Scalar scalar = kernel.scalar(op.operands[0]);
  const bool counts_down = op.attribute<bool>(ir::kLoopCountsDown);
  const std::string_view comparison = counts_down ? "gt" : "lt";
  const std::string_view type = signed_type(scalar);
  const Operand stop = extended(kernel, op.operands[1], true);
  const Operand step = extended(kernel, op.operands[2], true);
  const bool cannot_overflow = may_step_past(stop, step, scalar);
  const Operand limit =
      cannot_overflow ? stop : last_start(kernel, stop, step, scalar, counts_down);

  const Operand index = kernel.registers.fresh(width_of(scalar));
  kernel.move(index, extended(kernel, op.operands[0], true));
  kernel.registers.assign(body.arguments.front(), index);
  const Operands carried =
      pass_on(kernel, std::span(body.arguments).subspan(1), std::span(op.operands).subspan(3));

  const int top = kernel.new_label();
  const int end = kernel.new_label();
  const Operand more = kernel.registers.fresh(Width::Predicate);
  kernel.line("setp.#.# #,#,#", comparison, type, more, index, stop);
  branch_unless(kernel, op, more, end);
  kernel.place(top);
  if (stop.is_integer() && only_fills_pipe(body)) kernel.line(".pragma \"nounroll\"");
  write_region(kernel, body);
  move_all(kernel, carried, body.yielded());
  kernel.locate(op.location);
  if (cannot_overflow) kernel.line("add.# #,#,#", type, index, index, step);
  kernel.line("setp.#.# #,#,#", comparison, type, more, index, limit);
  if (!cannot_overflow) kernel.line("add.# #,#,#", type, index, index, step);
  kernel.line("@# bra $L#", more, top);
  kernel.place(end);
  assign_all(kernel, op.results, carried);
}

void write_while(Kernel& kernel, const Op& op) {
  const ir::Region& test = op.regions[0];
  const ir::Region& body = op.regions[1];
  const Operands carried = pass_on(kernel, body.arguments, op.operands);
  const int top = kernel.new_label();
  const int end = kernel.new_label();
  kernel.place(top);
  assign_all(kernel, test.arguments, carried);
  write_region(kernel, test);
  branch_unless(kernel, op, kernel.in(test.yielded().front()), end);
  assign_all(kernel, body.arguments, carried);
  write_region(kernel, body);
  move_all(kernel, carried, body.yielded());
  kernel.line("bra $L#", top);
  kernel.place(end);
  assign_all(kernel, op.results, carried);
}

void write_if(Kernel& kernel, const Op& op) {
  const ir::Region& first = op.regions[0];
  const ir::Region& second = op.regions[1];
  const bool has_second = second.ops.size() > 1 || !op.results.empty();
  const int otherwise = kernel.new_label();
  const int end = kernel.new_label();
  branch_unless(kernel, op, kernel.in(op.operands.front()), has_second ? otherwise : end);

  kernel.registers.enter_first_branch(op);
  write_region(kernel, first);
  const Operands results = pass_on(kernel, op.results, first.yielded());
  kernel.registers.leave_first_branch();
  if (has_second) {
    kernel.line("bra $L#", end);
    kernel.place(otherwise);
  }
  write_region(kernel, second);
  move_all(kernel, results, second.yielded());
  kernel.place(end);
  assign_all(kernel, op.results, results);
}

void write_constant(Kernel& kernel, const Op& op) {
  const Scalar scalar = kernel.scalar(op.result());
  const Width width = width_of(scalar);
  const int64_t bits = op.attribute(0);
  if (scalar == Scalar::F32 || scalar == Scalar::F64) {
    kernel.registers.assign(op.result(), {Operand::Kind::Float, width, bits});
  } else if (!ir::is_float(scalar)) {
    kernel.registers.assign(op.result(), Operand::integer(ir::sign_extended(bits, scalar), width));
  } else if (kernel.is_used(op.result())) {
    // Instructions on 16-bit floats take no immediates.
    kernel.move(kernel.out(op), Operand::integer(bits, width));
  }
}

void write_special(Kernel& kernel, const Op& op, std::string_view name) {
  const size_t axis = op.attributes.empty() ? 0 : op.attribute<size_t>(0);
  kernel.line("mov.u32 #,%#.#", kernel.out(op), name, std::string_view("xyz").substr(axis, 1));
}

void write_register_count(Kernel& kernel, const Op& op) {
  kernel.dialect.use(kSetRegisters);
  const bool grows = op.attribute(0) > kernel.function.registers;
  kernel.line("setmaxnreg.#.sync.aligned.u32 #", grows ? "inc" : "dec", op.attribute(0));
}

void write_op(Kernel& kernel, const Op& op) {
  const bool is_spread = ir::blocks_in_program(kernel.function) > 1;
  switch (op.code) {
    case Opcode::For: return write_for(kernel, op);
    case Opcode::While: return write_while(kernel, op);
    case Opcode::If: return write_if(kernel, op);
    case Opcode::Exit: release_described_maps(kernel); return kernel.line("ret");
    case Opcode::ProgramId: return write_special(kernel, op, is_spread ? "clusterid" : "ctaid");
    case Opcode::NumPrograms: return write_special(kernel, op, is_spread ? "nclusterid" : "nctaid");
    case Opcode::Clock: return kernel.line("mov.u64 #,%globaltimer", kernel.out(op));
    case Opcode::ThreadId: return write_special(kernel, op, "tid");
    case Opcode::SetRegisters: return write_register_count(kernel, op);
    case Opcode::LibCall: return write_library_call(kernel, op);
    case Opcode::InlineAsm: return write_inline_assembly(kernel, op);

    case Opcode::ClusterRank:
    case Opcode::ClusterSize:
    case Opcode::ClusterArrive:
    case Opcode::ClusterWait:
    case Opcode::MapShared: return write_cluster_op(kernel, op);

    case Opcode::Assert:
    case Opcode::Printf: return write_diagnostic(kernel, op);

    case Opcode::SExt:
    case Opcode::ZExt:
    case Opcode::Trunc:
    case Opcode::FConvert:
    case Opcode::FToS:
    case Opcode::FToU:
    case Opcode::SToF:
    case Opcode::UToF:
    case Opcode::Bitcast:
    case Opcode::Pack:
    case Opcode::Unpack:
    case Opcode::ConvertPair:
    case Opcode::WidenToBf16:
    case Opcode::WidenPair: return write_conversion(kernel, op);

    case Opcode::OnPairs: return write_paired_op(kernel, op);

    case Opcode::Atomic:
    case Opcode::AtomicCas:
    case Opcode::AddGlobal:
    case Opcode::AtomicShared:
    case Opcode::Fence: return write_atomic_op(kernel, op);

    case Opcode::MbarInit:
    case Opcode::MbarInvalidate:
    case Opcode::MbarArrive:
    case Opcode::MbarExpect:
    case Opcode::MbarBring:
    case Opcode::MbarTrack:
    case Opcode::MbarWait: return write_mbarrier_op(kernel, op);

    case Opcode::TensorLoad:
    case Opcode::TensorStore:
    case Opcode::TensorCommit:
    case Opcode::TensorWait:
    case Opcode::TensorPrefetch: return write_tensor_op(kernel, op);
    case Opcode::TensorDescribe: return write_description(kernel, op);

    case Opcode::CancelTry:
    case Opcode::CancelQuery: return write_launch_control(kernel, op);

    case Opcode::Tcgen05Copy:
    case Opcode::Tcgen05Alloc:
    case Opcode::Tcgen05Free:
    case Opcode::Tcgen05Load:
    case Opcode::Tcgen05Store:
    case Opcode::Tcgen05Sync:
    case Opcode::Tcgen05Mma:
    case Opcode::Tcgen05Commit: return write_tcgen05_op(kernel, op);

    case Opcode::MmaScaled:
    case Opcode::LoadMatrix:
    case Opcode::StoreMatrix:
    case Opcode::MmaSync:
    case Opcode::Wgmma:
    case Opcode::WgmmaFence:
    case Opcode::WgmmaCommit:
    case Opcode::WgmmaWait: return write_matrix_op(kernel, op);

    default: break;
  }
  if (!ir::has(op.code, ir::Elementwise)) return write_memory_op(kernel, op);
  if (ir::is_float(kernel.scalar(op.operands.front()))) return write_float_op(kernel, op);
  write_integer_op(kernel, op);
}

}  // namespace

void write_region(Kernel& kernel, const ir::Region& region) {
  for (const Op& op : region.ops) {
    kernel.registers.advance();
    if (op.code == Opcode::Constant) {
      write_constant(kernel, op);
      continue;
    }
    // A yield is written by the region's owner, and a fused product by its sum.
    if (op.code == Opcode::Yield) continue;
    if (op.results.size() == 1 && kernel.fused(op.result()) != nullptr) continue;
    kernel.locate(op.location);
    try {
      write_op(kernel, op);
    } catch (CompileError& error) {
      if (error.frames.empty()) error.frames = kernel.function.frames(op.location);
      throw;
    }
  }
}

}  // namespace despina::emit::nvptx
