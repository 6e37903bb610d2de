#include "gpu/schedule/tma_stores.h"

#include <algorithm>

#include "gpu/schedule/ring.h"

namespace despina::gpu {

using namespace ir;

BoxStorer::BoxStorer(Function& function, Staging& staging, const Target& target, Block block,
                     Remarks* remarks)
    : Rewriter(function),
      staging(staging),
      block(block),
      remarks_(remarks),
      facts_(function),
      order_(function) {
  for (const StagedBuffer& buffer : staging) {
    if (buffer.is_pipelined) room_ = std::max(room_, 2 * buffer.slot_bytes() * buffer.slots);
  }
  if (target.least_occupancy > 1) room_ = std::min<int64_t>(room_, target.shared_budget());
}

void BoxStorer::rewrite(const Op& op) {
  if (is_candidate(op) && tile_bytes(op) <= room_) {
    if (const auto box = box_of(op)) return send_whole(op, parcel_of(op, *box), *box);
  }
  const int opened = is_pipelined(op) ? 1 : 0;
  open_pipelines_ += opened;
  copy(op);
  open_pipelines_ -= opened;
}

bool BoxStorer::is_pipelined(const Op& op) {
  const auto waits = [](const Op& inner) {
    return inner.code == Opcode::MbarWait || inner.code == Opcode::CpCommit;
  };
  return op.code == Opcode::For && std::ranges::any_of(op.regions[0].ops, waits);
}

bool BoxStorer::is_candidate(const Op& op) const {
  constexpr int64_t kFewestBytes = 8192;
  if (op.code != Opcode::Store || open_pipelines_ != 0) return false;
  // Nothing waits for the engine's writes, but the next run of the same store.
  const bool is_private = analysis::may_outlast(order_.of(op), order_.after(op));
  const auto is_loop = [](const Op& source) { return source.code == Opcode::For; };
  return is_private && tile_bytes(op) >= kFewestBytes &&
         derives_from(definitions, op.operands[2], is_loop);
}

std::optional<TmaTile> BoxStorer::box_of(const Op& store) const {
  TmaSearch search = find_tma_tile(function, definitions, facts_, store);
  if (remarks_ != nullptr) {
    remarks_->push_back(
        {store.location,
         search.box ? "store: by TMA" : "store: not by TMA, as " + std::string(search.refusal)});
  }
  return std::move(search.box);
}

int BoxStorer::axis_of(const Op& store) const {
  return access_shape(function, facts_, store).axis;
}

int64_t BoxStorer::tile_bytes(const Op& store) const {
  return function.type(store.operands[2]).bytes();
}

int64_t BoxStorer::panel_bytes(const Op& store) const {
  const Type type = function.type(store.operands[2]);
  const int axis = axis_of(store);
  return type.size() / type.dim(axis) * swizzled_row_bytes(type, axis);
}

BoxStorer::Parcel BoxStorer::parcel_of(const Op& store, const TmaTile& box) {
  return {renamed(store.operands[2]), place_box(out, box, [&](Value old) { return renamed(old); })};
}

BoxStorer::Outlet BoxStorer::make_outlet(const Op& store, int64_t parts, int slots) {
  const Type tile = function.type(store.operands[2]);
  const int axis = axis_of(store);
  std::vector<int64_t> shape(tile.rank());
  for (int i = 0; i < tile.rank(); ++i) shape[i] = tile.dim(i) / (i == axis ? parts : 1);
  staging.push_back({.type = Type(tile.scalar(), shape),
                     .inner_axis = axis,
                     .location = store.location,
                     .slots = slots,
                     .needs_fence = true});
  return {std::ssize(staging) - 1, parts,
          !analysis::may_pass(order_.of(store), order_.before(store))};
}

void BoxStorer::send(const Parcel& parcel, const TmaTile& box, Outlet outlet, int64_t part) {
  const StagedBuffer& buffer = staging[outlet.buffer];
  const int64_t slot = part % buffer.slots;
  const int64_t bytes = buffer.slot_bytes();
  out.effect(Opcode::StagePart, {parcel.tile, out.i32(slot)}, {outlet.buffer, part});
  out.when(first_warp(out, block), [&] {
    const Value base = out.make(Opcode::SharedBase, Scalar::I32, {}, {outlet.buffer});
    const Value elected = out.make(Opcode::Elect, Scalar::I1, {});
    const Value sends = out.binary(Opcode::And, elected, parcel.box.is_open);
    if (outlet.needs_global_fence) out.effect(Opcode::FenceGlobal, {});
    for (const BoxPiece& piece : pieces_of(out, box, parcel.box)) {
      if (piece.offset / bytes != part) continue;
      Values operands = {base, sends};
      operands.insert(operands.end(), piece.coordinates.begin(), piece.coordinates.end());
      out.effect(Opcode::TensorStore, operands,
                 {outlet.buffer, slot * bytes + piece.offset % bytes, parcel.box.map});
    }
    out.effect(Opcode::TensorCommit, {});
  });
}

void BoxStorer::send_whole(const Op& store, const Parcel& parcel, const TmaTile& box) {
  const Outlet outlet = make_outlet(store, 1, 1);
  send(parcel, box, outlet, 0);
  // In a loop the next store might overlap this one, and must come after all of it.
  wait_for(outlet, 0, out.depth() == 0);
}

void BoxStorer::wait_for(Outlet outlet, int pending, bool only_their_reading) {
  out.effect(Opcode::TensorWait, {}, {pending, only_their_reading ? 1 : 0, outlet.buffer});
}

}  // namespace despina::gpu
