#include "gpu/distribute/workers.h"

#include <algorithm>

#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// The first two of the hardware's barriers are for the kernel's own warps, and for all.
constexpr int kFirstRoleBarrier = 2;

}  // namespace

WorkerWriter::WorkerWriter(ThreadBuilder& out, ValueTable& values)
    : out_(out),
      values_(values),
      scheduled_(values.scheduled),
      forks_(forks_of(scheduled_)),
      is_told_(!forks_.empty() && !forks_once(scheduled_)),
      group_registers_(out.target.capability >= 90 ? registers_of_groups(scheduled_)
                                                   : std::vector<int>{}) {}

void WorkerWriter::start(const RegionWriter& write_region) {
  if (forks_.empty()) return;
  out_.set_location(forks_.front()->location);
  const Value own = out_.binary(Opcode::ShrU, out_.thread_id(), out_.block.lane_bits);
  warp_ = out_.shuffle(ShuffleKind::Index, own, out_.i32(0));
  out_.when(out_.compare(Predicate::Ge, warp_, scheduled_.block.warps()), [&] {
    if (is_told_) {
      run_when_told(write_region);
    } else {
      run_once(write_region);
    }
    out_.effect(Opcode::Exit, {});
  });
  set_registers(0);
}

void WorkerWriter::dismiss() {
  if (!is_told_) return;
  post(0, out_.i32(0));
  meet();
}

bool WorkerWriter::write(const Op& op) {
  switch (op.code) {
    case Opcode::Fork:
      if (is_told_) post(0, out_.i32(std::ranges::find(forks_, &op) - forks_.begin() + 1));
      for (size_t i = 1; i < op.operands.size(); ++i) post(i, values_.scalar(op.operands[i]));
      [[fallthrough]];
    case Opcode::Rejoin: meet(); return true;
    case Opcode::Captured:
      values_.define(op.result(), {fetch(op.attribute(0) + 1, scheduled_.scalar(op.result()))});
      return true;
    case Opcode::Exit: dismiss(); return false;
    default: return false;
  }
}

void WorkerWriter::meet() {
  out_.effect(Opcode::Meet, {}, {out_.function().threads});
}

/// The kernel's own warps use the hardware's barrier once, and that counts the workers too.
void WorkerWriter::join_cluster() {
  if (!contains(scheduled_.body, Opcode::ClusterBarrier)) return;
  out_.effect(Opcode::ClusterArrive, {}, {0});
  out_.effect(Opcode::ClusterWait, {});
}

void WorkerWriter::set_registers(int warp) {
  if (group_registers_.empty()) return;
  const int registers = group_registers_[warp / kGroupWarps];
  if (registers != scheduled_.registers) out_.effect(Opcode::SetRegisters, {}, {registers});
}

Value WorkerWriter::is_among(int first_warp, int end_warp) {
  return out_.compare(Predicate::LtU, out_.binary(Opcode::Sub, warp_, first_warp),
                      end_warp - first_warp);
}

/// The barriers at its ends keep `place_barriers` from ordering one role after another.
void WorkerWriter::run_role(const Op& fork, const WorkerRole& role,
                            const RegionWriter& write_region) {
  out_.when(is_among(role.first_warp, role.end_warp()), [&] {
    out_.serve(role.block, role.first_warp * role.block.lanes());
    const auto barrier = static_cast<int64_t>(role.region) + kFirstRoleBarrier;
    out_.effect(Opcode::MeetRole, {}, {barrier, role.block.threads()});
    out_.effect(Opcode::Barrier, {});
    write_region(fork.regions[role.region]);
    out_.set_location(fork.location);
    out_.effect(Opcode::Barrier, {});
    out_.serve(scheduled_.block, 0);
  });
}

/// A warp group sets its registers by one instruction, so small roles share a branch.
void WorkerWriter::run_once(const RegionWriter& write_region) {
  const std::vector<WorkerRole> roles = roles_of(scheduled_, *forks_.front());
  for (auto next = roles.begin(); next != roles.end();) {
    const int first = next->first_warp;
    const int end = first + std::max(next->block.warps(), kGroupWarps);
    out_.when(is_among(first, end), [&] {
      set_registers(first);
      join_cluster();
      meet();
      for (; next != roles.end() && next->first_warp < end; ++next) {
        run_role(*forks_.front(), *next, write_region);
      }
      meet();
      out_.effect(Opcode::Exit, {});
    });
  }
}

void WorkerWriter::run_when_told(const RegionWriter& write_region) {
  join_cluster();
  Op loop{.code = Opcode::While};
  out_.open_region(ThreadBuilder::RegionKind::Loop);
  meet();
  loop.regions.push_back(
      out_.close_region({out_.compare(Predicate::Ne, fetch(0, Scalar::I32), 0)}));
  out_.open_region(ThreadBuilder::RegionKind::Loop);
  const Value told = fetch(0, Scalar::I32);
  for (size_t i = 0; i < forks_.size(); ++i) {
    out_.when(out_.compare(Predicate::Eq, told, static_cast<int64_t>(i) + 1), [&] {
      for (const WorkerRole& role : roles_of(scheduled_, *forks_[i])) {
        run_role(*forks_[i], role, write_region);
      }
    });
  }
  meet();
  loop.regions.push_back(out_.close_region({}));
  out_.add(std::move(loop), {});
}

void WorkerWriter::post(size_t word, Value scalar) {
  const int buffer = values_.buffer(forks_.front()->operands[0]);
  const Value is_first = out_.compare(Predicate::Eq, out_.thread_id(), 0);
  const Value stored = out_.cast(Opcode::ZExt, scalar, stored_type(out_.scalar(scalar)));
  out_.effect(Opcode::StoreShared, {out_.buffer_base(buffer), is_first, stored},
              {buffer, static_cast<int64_t>(word) * kWordsBytes});
}

Value WorkerWriter::fetch(size_t word, Scalar scalar) {
  const int buffer = values_.buffer(forks_.front()->operands[0]);
  const Value stored =
      out_.make(Opcode::LoadShared, stored_type(scalar), {out_.buffer_base(buffer)},
                {buffer, static_cast<int64_t>(word) * kWordsBytes});
  return out_.cast(Opcode::Trunc, stored, scalar);
}

}  // namespace despina::gpu
