#include "check/simulate.h"

#include <array>
#include <memory>
#include <vector>

#include "check/simulator/cluster.h"
#include "ir/authored.h"
#include "ir/cluster.h"
#include "ir/hidden_arguments.h"
#include "ir/wave_mma.h"

namespace despina::check {
namespace {

using ir::Opcode;
using simulator::Cluster;
using simulator::Launch;
using simulator::Program;

/// As many programs as may wait for each other: more than any GPU holds at once is a deadlock.
constexpr size_t kMostResidentPrograms = 4096;

bool target_has(const ir::Function& function, const Target& target, const ir::Op& op) {
  switch (op.code) {
    case Opcode::SetRegisters: return target.tma;
    case Opcode::Wgmma: return target.wgmma;
    case Opcode::MmaScaled: return target.block_scales && !target.tensor_memory;
    case Opcode::Tcgen05Alloc: return target.tensor_memory;
    case Opcode::Tcgen05Mma: {
      const auto kind = op.attribute<ir::TmemKind>(0);
      return target.tensor_memory && (kind != ir::TmemKind::I8 || target.tensor_memory_i8) &&
             (kind < ir::TmemKind::MxF8 || target.block_scales);
    }
    case Opcode::CancelTry:
    case Opcode::CancelQuery: return target.capability >= 100;
    case Opcode::StoreMatrix: return target.store_matrix;
    case Opcode::LoadMatrix: return target.load_matrix;
    case Opcode::MeetRole:
    case Opcode::PrefetchGlobal: return target.capability != 0;
    case Opcode::CpAsync: return target.async_copy;
    case Opcode::MmaSync:
      if (!target.wide_mma) {
        const auto scalar = op.attribute<ir::Scalar>(0);
        return scalar == ir::Scalar::F16 || scalar == ir::Scalar::I8;
      }
      return target.warp_mma && (target.fp8_mma || !ir::is_float(op.attribute<ir::Scalar>(0)) ||
                                 ir::bit_width(op.attribute<ir::Scalar>(0)) > 8);
    case Opcode::WaveMma: return target.has_instruction({function, op});
    case Opcode::LoadTransposed: return target.amd.transposes_reads;
    case Opcode::GlobalAccess: return false;
    case Opcode::FenceShared:
    case Opcode::FenceGlobal:
    case Opcode::ClusterRank:
    case Opcode::ClusterSize:
    case Opcode::ClusterArrive:
    case Opcode::ClusterWait:
    case Opcode::MapShared:
    case Opcode::MbarBring:
    case Opcode::MbarExpect:
    case Opcode::TensorPrefetch:
    case Opcode::TensorDescribe: return target.capability >= 90;
    case Opcode::TensorLoad:
    case Opcode::TensorStore:
      return target.capability >= (ir::copies_rows(function, op) ? 100 : 90);
    default: return ir::info(op.code).level >= ir::Level::Thread;
  }
}

void check_supported(const ir::Function& function, const Target& target, const ir::Op& op) {
  if (op.code == Opcode::InlineAsm && target.processor.empty()) {
    throw CompileError("inline PTX runs on an NVIDIA GPU only, not in the simulator",
                       function.frames(op.location));
  }
  if (target_has(function, target, op)) return;
  throw CompileError(target.name() + " cannot run " + simulator::describe(function, op),
                     function.frames(op.location));
}

/// Adds the hidden arguments, which live in `words`, and returns the maps.
std::vector<ir::TensorMap::Geometry> complete(const ir::Function& function, HostLaunch& launch,
                                              std::vector<uint64_t>& words) {
  alignas(16) static const std::array<char, 16> kAnchor{};
  const uint64_t anchor = function.anchor >= 0 ? reinterpret_cast<uintptr_t>(kAnchor.data()) : 0;
  if (function.is_split) ir::double_grid(launch);
  ir::add_hidden_arguments(launch, anchor, function.is_persistent ? kSimulatedMultiprocessors : 0,
                           words);
  ensure(words.size() == function.body.arguments.size(), "wrong number of arguments");
  std::vector<ir::Scalar> types;
  for (const ir::Value argument : function.body.arguments) {
    types.push_back(function.scalar(argument));
  }
  std::vector<ir::TensorMap::Geometry> maps;
  for (const ir::TensorMap& map : function.tensor_maps) {
    maps.push_back(map.is_described ? ir::TensorMap::Geometry{}
                                    : ir::geometry_of(map, types, words));
  }
  return maps;
}

/// Runs programs in order, one at a time unless they wait for later ones.
class BlockScheduler {
 public:
  BlockScheduler(Launch& launch, int cluster) : launch_(launch), cluster_(cluster) {}

  void run(Grid id) {
    wait_until_at_most(kMostResidentPrograms - 1);
    if (spare_ == nullptr) spare_ = std::make_unique<Cluster>(launch_, cluster_);
    spare_->start(id);
    if (spare_->run() != Program::Outcome::Ended) stalled_.push_back(std::move(spare_));
    resume_stalled();
  }

  void finish() { wait_until_at_most(0); }

 private:
  void wait_until_at_most(size_t programs) {
    while (stalled_.size() > programs) {
      const bool can_go_on = resume_stalled();
      if (!can_go_on && stalled_.size() > programs) stalled_.front()->fail_with_deadlock();
    }
  }

  /// Returns whether any could go on with no help from another.
  bool resume_stalled() {
    uint64_t before = 0;
    bool can_go_on = false;
    do {
      before = launch_.global.changes();
      can_go_on = false;
      for (auto& program : stalled_) {
        const Program::Outcome outcome = program->run();
        can_go_on = can_go_on || outcome == Program::Outcome::Paused;
        if (outcome == Program::Outcome::Ended) program = nullptr;
      }
      std::erase(stalled_, nullptr);
    } while (launch_.global.changes() != before);
    return can_go_on;
  }

  Launch& launch_;
  const int cluster_;
  std::unique_ptr<Cluster> spare_;
  std::vector<std::unique_ptr<Cluster>> stalled_;
};

}  // namespace

void rehearse(const ir::Function& threads, HostLaunch launch) {
  std::vector<uint64_t> words;
  complete(threads, launch, words);
}

void simulate(const ir::Function& threads, const Target& target, HostLaunch launch, bool poisons) {
  std::vector<uint64_t> words;
  std::vector<ir::TensorMap::Geometry> maps = complete(threads, launch, words);
  ensure(threads.threads > 0 && threads.threads % target.lanes() == 0 && threads.threads <= 1024,
         "a program has whole warps, of at most 1024 threads in all");

  Launch state{threads, launch, target.lanes(), {threads, launch}, std::move(maps)};
  state.poisons = poisons;
  ir::walk(threads.body, [&](const ir::Op& op) {
    check_supported(threads, target, op);
    if (op.code == Opcode::InlineAsm && !state.assembly.contains(op.text)) {
      state.assembly[op.text] = simulator::read_assembly(threads, op, target.name());
    }
    if (op.code == Opcode::Wgmma) state.has_group_mma = true;
  });

  state.has_pairs = target.tensor_memory;

  const int joined = threads.joins_programs ? ir::cluster_for(threads.cluster, launch.grid[0]) : 1;
  BlockScheduler scheduler(state, joined * ir::blocks_in_program(threads));
  while (const std::optional<Grid> id = state.take_program()) {
    state.programs_taken += joined - 1;
    scheduler.run(*id);
  }
  scheduler.finish();
}

}  // namespace despina::check
