#include "gpu/schedule/tma_stores.h"

#include <algorithm>

#include "gpu/buffers.h"
#include "gpu/schedule/run_ahead.h"

namespace despina::gpu {

using namespace ir;

TmaStorer::TmaStorer(Function& function, const Context& context)
    : Rewriter(function),
      context(context),
      room(epilogue_room(function, context.target)),
      facts_(function),
      order_(function) {}

void TmaStorer::rewrite(const Op& op) {
  if (is_candidate(op) && tile_bytes(op) <= room.after_pipes) {
    if (const auto tile = tma_tile_of(op)) return send_whole(op, result_of(op, *tile));
  }
  const int opened = is_pipelined(op) ? 1 : 0;
  open_pipelines_ += opened;
  copy(op);
  open_pipelines_ -= opened;
}

bool TmaStorer::is_candidate(const Op& op) const {
  if (op.code != Opcode::Store || open_pipelines_ != 0) return false;
  // Nothing waits for TMA's writes, but the next run of the same store.
  const bool is_private = analysis::may_outlast(order_.of(op), order_.after(op));
  const auto is_loop = [](const Op& source) {
    return source.code == Opcode::For || source.code == Opcode::TmemLoad;
  };
  return is_private && tile_bytes(op) >= context.tuning().fewest_stored_bytes &&
         derives_from(definitions, op.operands[2], is_loop);
}

std::optional<TmaTile> TmaStorer::tma_tile_of(const Op& store) const {
  TmaSearch search = find_tma_tile(function, definitions, facts_, store);
  context.remark(store.location, search.tile
                                     ? "store: by TMA"
                                     : "store: not by TMA, as " + std::string(search.refusal));
  return std::move(search.tile);
}

int TmaStorer::axis_of(const Op& store) const {
  return access_shape(function, facts_, store).axis;
}

int64_t TmaStorer::tile_bytes(const Op& store) const {
  return function.type(store.operands[2]).bytes();
}

int64_t TmaStorer::panel_bytes(const Op& store) const {
  const Type type = function.type(store.operands[2]);
  const int axis = axis_of(store);
  return type.size() / type.dim(axis) * swizzled_row_bytes(type, axis);
}

TmaStorer::Result TmaStorer::result_of(const Op& store, const TmaTile& tile) {
  return {renamed(store.operands[2]),
          find_corner(out, tile, [&](Value old) { return renamed(old); })};
}

TmaStorer::EpilogueBuffer TmaStorer::make_buffer(const Op& store, int64_t parts, int stages) {
  const Type tile = function.type(store.operands[2]);
  const int axis = axis_of(store);
  std::vector<int64_t> shape = tile.shape();
  shape[axis] /= parts;
  const Type buffer = Type(tile.scalar(), shape).shared(stages, axis);
  return {allocate(out, buffer, store.location), parts,
          !analysis::may_pass(order_.of(store), order_.before(store))};
}

void TmaStorer::send(const Result& result, const EpilogueBuffer& through, int64_t part) {
  const Type buffer = out.type(through.buffer);
  const Value view =
      out.make(Opcode::SharedStore, buffer.as(Kind::View),
               {result.tile, through.buffer, out.i32(part % buffer.count())}, {part, 1});
  Op by_one_warp{.code = Opcode::FirstWarp,
                 .operands = {out.make(Opcode::WarpId, Scalar::I32, {}), out.boolean(true)}};
  by_one_warp.regions.push_back(out.branch([&] {
    if (through.needs_global_fence) out.effect(Opcode::FenceGlobal, {});
    out.effect(Opcode::TmaStore, result.corner.after({view, result.corner.is_open}),
               {result.corner.map, part * buffer.dim(buffer.inner_axis())});
  }));
  out.add(std::move(by_one_warp), {});
}

void TmaStorer::send_whole(const Op& store, const Result& result) {
  const EpilogueBuffer through = make_buffer(store, 1, 1);
  send(result, through, 0);
  // In a loop the next store might overlap this one, and must come after all of it.
  wait_for(through, 0, !is_nested(out));
}

void TmaStorer::wait_for(const EpilogueBuffer& through, int pending, bool only_their_reading) {
  out.effect(Opcode::TmaWait, {through.buffer}, {pending, only_their_reading ? 1 : 0});
}

}  // namespace despina::gpu
