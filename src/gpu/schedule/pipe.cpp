#include "gpu/schedule/pipe.h"

#include <algorithm>

#include "gpu/buffers.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kWarpsInGroup = 4;
constexpr int kPingPongGroups = 2;

}  // namespace

PipeBuilder::PipeBuilder(Folder& out, std::span<const LoopPlan> plans, bool has_multiplier)
    : out_(out),
      plans_(plans),
      stages_(plans[0].stages),
      threads_read_tma_(std::ranges::any_of(plans, &LoopPlan::threads_read_tma)) {
  for (const PipelinedLoad& load : plans[0].loads) {
    const Type buffer = out.type(load.op->result()).shared(stages_, load.inner_axis);
    buffers_.push_back(allocate(out, buffer, load.op->location));
  }
  Values parts = buffers_;
  if (plans[0].has_tma()) {
    make_mbarriers(has_multiplier ? 1 : out.function().block.warps());
    parts.push_back(mbarriers_);
  }
  pipe_ = out.make(Opcode::PipeCreate, Type::counted(Kind::Pipe, stages_), parts);
}

void PipeBuilder::make_mbarriers(int releases) {
  const auto takes_turns = [](const LoopPlan& plan) { return plan.turn_starts_at != nullptr; };
  const int turns = std::ranges::any_of(plans_, takes_turns)
                        ? kPingPongGroups * static_cast<int>(plans_.size())
                        : 0;
  const int own = 2 * stages_;
  mbarriers_ = allocate(out_, Type::counted(Kind::Mbarriers, own + turns), out_.location());
  warp_ = out_.make(Opcode::WarpId, Scalar::I32, {});
  group_ = out_.binary(Opcode::ShrU, warp_, log2_of(kWarpsInGroup));
  out_.effect(Opcode::MbarrierInit, {mbarriers_}, {0, stages_, 1});
  out_.effect(Opcode::MbarrierInit, {mbarriers_}, {stages_, stages_, releases});
  if (turns != 0) out_.effect(Opcode::MbarrierInit, {mbarriers_}, {own, turns, kWarpsInGroup});
  out_.effect(Opcode::FenceShared, {});
}

Value PipeBuilder::cursor_at(Value position) const {
  return out_.make(Opcode::CursorAt, Type::counted(Kind::Cursor, stages_), {position});
}

Value PipeBuilder::moved(Opcode step, Value cursor) const {
  return out_.make(step, out_.type(cursor), {cursor});
}

Progress PipeBuilder::start() const {
  return {cursor_at(out_.i32(0)), out_.i32(0), out_.i32(0)};
}

Progress PipeBuilder::next(const Progress& progress) const {
  return {moved(Opcode::CursorNext, progress.cursor),
          out_.binary(Opcode::Add, progress.iteration, 1),
          out_.binary(Opcode::Add, progress.turn, 1)};
}

void PipeBuilder::acquire(Value cursor) const {
  out_.effect(Opcode::PipeAcquire, {pipe_, cursor});
}

void PipeBuilder::load(const LoopPlan& plan, std::span<const TmaCorner> corners,
                       Value cursor) const {
  Values buffers;
  int64_t bytes = 0;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (plan.loads[i].tma) bytes += out_.type(buffers.emplace_back(buffers_[i])).bytes();
  }
  const Value full =
      out_.make(Opcode::PipeExpect, Type::counted(Kind::Mbarriers, 1), {pipe_, cursor}, {bytes});
  for (size_t i = 0; i < buffers.size(); ++i) {
    out_.effect(Opcode::TmaLoad, corners[i].after({full, buffers[i], cursor}), {corners[i].map});
  }
}

void PipeBuilder::wait(Value cursor) const {
  out_.effect(Opcode::PipeWait, {pipe_, cursor});
}

void PipeBuilder::release(Value cursor, Value condition) const {
  out_.effect(Opcode::PipeRelease, {pipe_, cursor, condition});
}

void PipeBuilder::commit(Value cursor) const {
  out_.effect(Opcode::PipeCommit, {pipe_, cursor});
}

void PipeBuilder::wait_for_copies(const LoopPlan& plan, int allowed) const {
  Values copied;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!plan.loads[i].tma) copied.push_back(buffers_[i]);
  }
  out_.effect(Opcode::CopyWait, copied, {allowed});
}

int64_t PipeBuilder::first_turn(const LoopPlan& plan) const {
  return 2 * int64_t{stages_} + kPingPongGroups * (&plan - plans_.data());
}

void PipeBuilder::wait_for_turn(const LoopPlan& plan, Value turn) const {
  const Value parity = out_.binary(Opcode::And, turn, 1);
  out_.effect(Opcode::MbarrierWait, {mbarriers_, group_, parity}, {first_turn(plan)});
}

void PipeBuilder::end_turn(const LoopPlan& plan, Value had_turn) const {
  const Value is_trailing = out_.compare(Predicate::Eq, group_, 0);
  const Value passes = out_.binary(Opcode::Or, is_trailing, had_turn);
  const Value other = out_.binary(Opcode::Xor, group_, 1);
  out_.effect(Opcode::MbarrierArrive, {mbarriers_, other, passes}, {first_turn(plan)});
}

void PipeBuilder::close() const {
  if (!mbarriers_) return;
  out_.effect(Opcode::SyncShared, {});
  out_.effect(Opcode::MbarrierInvalidate, {mbarriers_});
}

}  // namespace despina::gpu
