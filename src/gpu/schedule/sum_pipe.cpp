#include "gpu/schedule/sum_pipe.h"

#include <algorithm>

#include "gpu/buffers.h"

namespace despina::gpu {

using namespace ir;

SumPipe::SumPipe(Folder& out, const ProducerPlan& plan) : out_(out), plan_(plan) {
  const int stages = plan.sum_stages;
  for (const Accumulation& each : plan.sums) {
    const Type type = out.type(each.products[0]->result()).tmem(stages);
    sums_.push_back(out.make(Opcode::TmemAlloc, type, {}));
  }
  mbarriers_ = allocate(out, Type::counted(Kind::Mbarriers, 2 * stages), out.location());
  out.effect(Opcode::MbarrierInit, {mbarriers_}, {0, stages, 1});
  out.effect(Opcode::MbarrierInit, {mbarriers_}, {stages, stages, out.function().block.warps()});
  Values parts = sums_;
  parts.push_back(mbarriers_);
  pipe_ = out.make(Opcode::PipeCreate, Type::counted(Kind::Pipe, stages), parts);
}

Value SumPipe::start() const {
  return out_.make(Opcode::CursorAt, Type::counted(Kind::Cursor, plan_.sum_stages), {out_.i32(0)});
}

Value SumPipe::next(Value cursor) const {
  return out_.make(Opcode::CursorNext, out_.type(cursor), {cursor});
}

void SumPipe::acquire(Value cursor) const {
  out_.effect(Opcode::PipeAcquire, {pipe_, cursor});
}

void SumPipe::multiply(const Op& mma, Values views, Value cursor, Value has_run) const {
  const auto own = std::ranges::find_if(plan_.sums, [&](const Accumulation& each) {
    return std::ranges::count(each.products, &mma) != 0;
  });
  const Value accumulates = own->products[0] == &mma ? has_run : out_.boolean(true);
  views.insert(views.end(), {sums_[own - plan_.sums.begin()], cursor, accumulates, out_.i32(0)});
  out_.effect(Opcode::TmemMma, std::move(views), Attributes(2, attribute(Microformat::None)));
}

void SumPipe::commit(Value cursor) const {
  out_.effect(Opcode::PipeCommit, {pipe_, cursor});
}

Values SumPipe::take(Value cursor, const Values& operands, Value has_run) const {
  const Attributes spread = {attribute(TmemSpread::Columns)};
  const auto tile_in = [&](Value sums) { return out_.type(sums).as(Kind::Plain); };
  out_.effect(Opcode::PipeWait, {pipe_, cursor});
  out_.effect(Opcode::MmaWait, operands, {0});
  if (out_.constant_of(has_run) != -1) {
    out_.when(out_.binary(Opcode::Xor, has_run, out_.boolean(true)), [&] {
      for (const Value sums : sums_) {
        out_.effect(Opcode::TmemStore, {out_.constant(tile_in(sums), 0), sums, cursor}, spread);
      }
    });
  }
  Values tiles;
  for (const Value sums : sums_) {
    tiles.push_back(out_.make(Opcode::TmemLoad, tile_in(sums), {sums, cursor}, spread));
  }
  return tiles;
}

void SumPipe::release(Value cursor) const {
  out_.effect(Opcode::PipeRelease, {pipe_, cursor, out_.boolean(true)});
}

void SumPipe::close() const {
  out_.effect(Opcode::MbarrierInvalidate, {mbarriers_});
}

}  // namespace despina::gpu
