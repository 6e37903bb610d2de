// Operations on registers alone, and the choice of a routine for every other operation.

#include <cmath>

#include "check/simulator/cluster.h"
#include "despina/ir/builder.h"
#include "ir/evaluate.h"
#include "ir/float_formats.h"

namespace despina::check::simulator {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Scalar;

/// A GPU's arithmetic gives one NaN, whichever operand brought it. Threads that combine the same
/// values in different orders rely on that.
void unify_nans(const Row& row, Scalar scalar) {
  const uint64_t magnitude = ir::truncated(~uint64_t{0}, scalar) >> 1;
  const uint64_t infinity = ir::float_bits(HUGE_VAL, scalar);
  for (uint64_t& bits : row) bits = (bits & magnitude) > infinity ? magnitude : bits;
}

void run_elementwise(const Program& program, Warp& warp, const Op& op) {
  const Row result = warp[op.result()];
  if (op.code == Opcode::Constant) return result.fill(op.attribute<uint64_t>(0));

  std::array<const uint64_t*, 4> operands{};
  for (size_t i = 0; i < op.operands.size(); ++i) operands.at(i) = warp[op.operands[i]].data();
  ir::evaluate_each(program.function, op, std::span(operands).first(op.operands.size()),
                    result.data(), warp.width);

  const Scalar scalar = program.function.scalar(op.result());
  if (ir::has(op.code, ir::Commutative) && ir::is_float(scalar)) unify_nans(result, scalar);
  if (op.code == Opcode::AddPtr || op.code == Opcode::BufferPtr)
    warp.note(op.result()).origin = warp.note(op.operands[0]).origin;
  if (op.code == Opcode::Select) {
    const int origin = warp.note(op.operands[1]).origin;
    warp.note(op.result()).origin = origin == warp.note(op.operands[2]).origin ? origin : kNoOrigin;
  }
}

void run_pack(const Program& program, Warp& warp, const Op& op) {
  const int bits = ir::bit_width(program.function.scalar(op.operands[0]));
  const Row whole = warp[op.result()];
  whole.assign(warp[op.operands[0]]);
  for (size_t i = 1; i < op.operands.size(); ++i) {
    const Row part = warp[op.operands[i]];
    for (int lane = 0; lane < warp.width; ++lane) whole[lane] |= part[lane] << (i * bits);
  }
}

void run_unpack(const Program& program, Warp& warp, const Op& op) {
  const Scalar scalar = program.function.scalar(op.result());
  const Row whole = warp[op.operands[0]];
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Row part = warp[op.results[i]];
    const size_t shift = i * ir::bit_width(scalar);
    for (int lane = 0; lane < warp.width; ++lane)
      part[lane] = ir::truncated(whole[lane] >> shift, scalar);
  }
}

/// Applies `scalar_op` to two sets of operands, and packs the two results.
void evaluate_pair(const ir::ScalarOp& scalar_op, std::span<const Cells, 3> low,
                   std::span<const Cells, 3> high, const Row& result) {
  const int width = result.width();
  Cells upper;
  ir::evaluate_each(scalar_op, low[0].data(), low[1].data(), low[2].data(), result.data(), width);
  ir::evaluate_each(scalar_op, high[0].data(), high[1].data(), high[2].data(), upper.data(), width);
  if (ir::has(scalar_op.code, ir::Commutative)) {
    unify_nans(result, scalar_op.result);
    unify_nans({upper.data(), width}, scalar_op.result);
  }
  for (int lane = 0; lane < width; ++lane) {
    result[lane] |= upper[lane] << ir::bit_width(scalar_op.result);
  }
}

ir::ScalarOp scalar_op_of_pair(const Op& op) {
  static constexpr std::array kinds = {Opcode::FAdd, Opcode::FSub, Opcode::FMul,
                                       Opcode::Fma,  Opcode::FMin, Opcode::FMax};
  const auto scalar = op.attribute<Scalar>(op.attributes.size() - 1);
  if (op.code == Opcode::ConvertPair) return {Opcode::FConvert, scalar, Scalar::F32};
  if (op.code == Opcode::WidenPair) return {Opcode::FConvert, Scalar::F16, scalar};
  return {kinds.at(op.attribute<size_t>(0)), scalar, scalar};
}

void run_pair(Warp& warp, const Op& op) {
  const ir::ScalarOp scalar_op = scalar_op_of_pair(op);
  std::array<Cells, 3> low{};
  std::array<Cells, 3> high{};
  if (op.code == Opcode::ConvertPair) {
    std::ranges::copy(warp[op.operands[0]], low[0].begin());
    std::ranges::copy(warp[op.operands[1]], high[0].begin());
    return evaluate_pair(scalar_op, low, high, warp[op.result()]);
  }
  for (size_t i = 0; i < op.operands.size(); ++i) {
    for (int lane = 0; lane < warp.width; ++lane) {
      const uint64_t pair = warp[op.operands[i]][lane];
      low.at(i)[lane] = ir::truncated(pair, scalar_op.operand);
      high.at(i)[lane] = pair >> ir::bit_width(scalar_op.operand);
    }
  }
  evaluate_pair(scalar_op, low, high, warp[op.result()]);
}

void run_widen_to_bf16(Warp& warp, const Op& op) {
  const auto format = op.attribute<ir::Microformat>(0);
  const int bits = format == ir::Microformat::E2M1 ? 4 : 8;
  const Scalar fp8 = format == ir::Microformat::E4M3 ? Scalar::F8E4 : Scalar::F8E5;
  const auto widened = [&](uint64_t part) {
    const double number = bits == 4 ? ir::e2m1_value(part) : ir::float_value(part & 0xff, fp8);
    return ir::float_bits(number, Scalar::BF16);
  };
  for (int lane = 0; lane < warp.width; ++lane) {
    const uint64_t pair = warp[op.operands[0]][lane] >> op.attribute(1) * 2 * bits;
    warp[op.result()][lane] = widened(pair) | widened(pair >> bits) << 16;
  }
}

void run_shuffle(Warp& warp, const Op& op) {
  require_whole_warp(warp);
  const auto kind = op.attribute<ir::ShuffleKind>(0);
  for (int lane = 0; lane < warp.width; ++lane) {
    int source = static_cast<int>(warp[op.operands[1]][lane] % warp.width);
    if (kind == ir::ShuffleKind::Xor) source ^= lane;
    if (kind == ir::ShuffleKind::Up) source = lane >= source ? lane - source : lane;
    warp[op.result()][lane] = warp[op.operands[0]][source];
  }
}

void run_thread_id(Warp& warp, const Op& op) {
  for (int lane = 0; lane < warp.width; ++lane)
    warp[op.result()][lane] = warp.place * warp.width + lane;
}

void run_elect(Warp& warp, const Op& op) {
  require_whole_warp(warp);
  // Not the first, so that code which counts on that is caught.
  constexpr int kElected = 5;
  warp[op.result()].fill(0);
  warp[op.result()][kElected] = 1;
}

void run_sync_warp(Program& program, const Warp& warp) {
  require_whole_warp(warp);
  Knowledge own;
  program.timeline.release(warp.index, own);
  program.timeline.acquire(warp.index, own);
}

void run_check(const Warp& warp, const Op& op) {
  const Lanes failed = warp.active.without(warp.active.where(warp[op.operands[0]]));
  if (failed.empty()) return;
  const std::string thread = "thread " + std::to_string(warp.place * warp.width + *failed);
  throw KernelFault("assertion failed: " + op.text + " (" + thread + ")");
}

}  // namespace

void execute(Program& program, Warp& warp, const Op& op) {
  if (program.launch.has_group_mma) check_registers(program, warp, op);
  if (ir::has(op.code, ir::Elementwise)) return run_elementwise(program, warp, op);
  switch (op.code) {
    case Opcode::For:
    case Opcode::While:
    case Opcode::If:
    case Opcode::Yield:
    case Opcode::Exit: return run_control_op(program, warp, op);

    case Opcode::ProgramId: return warp[op.result()].fill(program.id.at(op.attribute(0)));
    case Opcode::NumPrograms:
      return warp[op.result()].fill(program.launch.host.grid.at(op.attribute(0)));
    case Opcode::SharedBase: return warp[op.result()].fill(program.shared.base_of(op.attribute(0)));
    case Opcode::Clock: return warp[op.result()].fill(ir::clock_now());
    case Opcode::ThreadId: return run_thread_id(warp, op);
    case Opcode::Pack: return run_pack(program, warp, op);
    case Opcode::Unpack: return run_unpack(program, warp, op);
    case Opcode::ConvertPair:
    case Opcode::WidenPair:
    case Opcode::OnPairs: return run_pair(warp, op);
    case Opcode::WidenToBf16: return run_widen_to_bf16(warp, op);
    case Opcode::Shuffle: return run_shuffle(warp, op);
    case Opcode::Elect: return run_elect(warp, op);

    case Opcode::ClusterRank:
    case Opcode::ClusterSize:
    case Opcode::ClusterArrive:
    case Opcode::ClusterWait:
    case Opcode::MapShared: return run_cluster_op(program, warp, op);

    case Opcode::Barrier:
    case Opcode::MeetRole:
    case Opcode::Meet: return program.reach_barrier(warp, op);
    case Opcode::SetRegisters: return program.set_registers(warp, op.attribute<int>(0));
    case Opcode::SyncWarp: return run_sync_warp(program, warp);
    case Opcode::FenceShared: return program.timeline.fence(warp.index);
    case Opcode::FenceGlobal:
      return program.timeline.fence_global(warp.index, program.launch.global.changes());
    // Global memory is sequentially consistent here.
    case Opcode::PrefetchGlobal:
    case Opcode::Fence: return;

    case Opcode::Assert: return run_check(warp, op);
    case Opcode::Printf: return run_print(program, warp, op);

    case Opcode::LoadGlobal:
    case Opcode::StoreGlobal:
    case Opcode::Atomic:
    case Opcode::AtomicCas:
    case Opcode::AddGlobal:
    case Opcode::LoadShared:
    case Opcode::StoreShared:
    case Opcode::AtomicShared:
    case Opcode::AddShared: return run_memory_op(program, warp, op);

    case Opcode::Advise: return;
    case Opcode::InlineAsm: return run_assembly(program, warp, op);
    case Opcode::WaveMma: return run_wave_mma(program, warp, op);
    case Opcode::LoadTransposed: return run_load_transposed(program, warp, op);
    case Opcode::CancelQuery: return run_cancel_query(program, warp, op);
    case Opcode::Tcgen05Copy:
    case Opcode::Tcgen05Alloc:
    case Opcode::Tcgen05Free:
    case Opcode::Tcgen05Load:
    case Opcode::Tcgen05Store:
    case Opcode::Tcgen05Sync:
    case Opcode::Tcgen05Mma: return run_tcgen05_op(program, warp, op);

    case Opcode::MmaScaled:
    case Opcode::LoadMatrix:
    case Opcode::StoreMatrix:
    case Opcode::MmaSync:
    case Opcode::Wgmma:
    case Opcode::WgmmaFence:
    case Opcode::WgmmaCommit:
    case Opcode::WgmmaWait: return run_matrix_op(program, warp, op);

    default: return run_copy_op(program, warp, op);
  }
}

}  // namespace despina::check::simulator
