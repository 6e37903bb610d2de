// Stores in a tile loop. The pipe never finishes there, so a tile leaves in parts, through the
// little room that is left. If it can wait in registers, the parts are spread over the next tile's
// main loop, and the tensor cores never stop for a store.

#include <algorithm>
#include <map>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"
#include "gpu/schedule/schedule.h"
#include "gpu/schedule/tma_stores.h"
#include "ir/continued.h"

namespace despina::gpu {

using namespace ir;

namespace {

class TileLoopStorer final : public TmaStorer {
 public:
  using TmaStorer::TmaStorer;

 private:
  struct Route {
    TmaTile tile;
    EpilogueBuffer through;
  };

  void rewrite(const Op& op) override {
    if (op.code == Opcode::Specialise && op.attribute(1) != 0) registers_ = op.attribute(1);
    const auto makes_sums = [](const Op& inner) {
      return is_product(inner.code) || inner.code == Opcode::TmemLoad;
    };
    if (is_tile_loop(op) && contains(op.regions[0], makes_sums)) return rewrite_tile_loop(op);
    if (tile_loop_ == nullptr) return TmaStorer::rewrite(op);
    if (&op == deferred_) {
      waiting_ = result_of(op, routes_.at(&op).tile);
      return;
    }
    if (routes_.contains(&op)) return send_all(op, result_of(op, routes_.at(&op).tile));
    if (deferred_ != nullptr && &op == main_loops_.front()) plan_sending(op);
    copy(op);
  }

  void leave(const Region& region) override {
    if (deferred_ == nullptr || &region != main_loops_.front()->regions.data()) return;
    const Value index = renamed(region.arguments[0]);
    for (int64_t part = 0; part < std::ssize(due_); ++part) {
      if_waiting(out.compare(Predicate::Eq, index, due_[part]),
                 [&] { send_part(*deferred_, waiting_, part); });
    }
  }

  // ---- Planning ----

  void collect_stores(const Region& region, std::vector<const Op*>& stores) const {
    for (const Op& op : region.ops) {
      if (is_candidate(op) && panel_bytes(op) <= room.beside_pipes) stores.push_back(&op);
      if (is_pipelined(op)) continue;
      for (const Region& inner : op.regions) collect_stores(inner, stores);
    }
  }

  /// Returns the buffers, in the order of their stores.
  std::vector<EpilogueBuffer> plan_routes() {
    std::vector<const Op*> stores;
    collect_stores(tile_loop_->regions[0], stores);
    std::vector<EpilogueBuffer> buffers;
    int64_t left = room.beside_pipes;
    for (size_t i = 0; i < stores.size(); ++i) {
      const Op& store = *stores[i];
      if (panel_bytes(store) > left) continue;
      std::optional<TmaTile> tile = tma_tile_of(store);
      if (!tile) continue;
      // Of the pieces of one store, the first is the largest.
      const bool is_later_piece = deferred_ != nullptr && i != 0 && is_continued(*stores[i - 1]);
      if (!is_later_piece && can_defer(store)) deferred_ = &store;
      const auto share = left / static_cast<int64_t>(stores.size() - i);
      buffers.push_back(buffer_within(store, std::max(share, panel_bytes(store))));
      left -= bytes_of(out.type(buffers.back().buffer));
      routes_.emplace(&store, Route{std::move(*tile), buffers.back()});
    }
    return buffers;
  }

  EpilogueBuffer buffer_within(const Op& store, int64_t bytes) {
    const int64_t whole = tile_bytes(store);
    if (whole <= bytes && &store != deferred_) return make_buffer(store, 1, 1);
    const int64_t most = std::min<int64_t>(context.tuning().epilogue_part_bytes, bytes);
    int64_t part = whole;
    while (part > most && part > panel_bytes(store)) part /= 2;
    const bool overlaps_parts = &store != deferred_ && 2 * part <= bytes;
    return make_buffer(store, whole / part, overlaps_parts ? 2 : 1);
  }

  /// Every iteration must make the tile, after its main loops, and the first must have room.
  bool can_defer(const Op& store) const {
    const Region& body = tile_loop_->regions[0];
    if (main_loops_.empty()) return false;
    const Op& first = *main_loops_.front();
    return is_in(body, &store) && &store > main_loops_.back() &&
           !first.attribute<bool>(kLoopCountsDown) && only_starts_wgmmas(first) &&
           registers_to_defer(function, definitions, context.tuning(), *tile_loop_, store) <=
               registers_;
  }

  /// What any other work on tiles takes of the registers is too hard to foresee.
  bool only_starts_wgmmas(const Op& loop) const {
    const auto is_held = [&](Value value) { return function.type(value).is_in_registers(); };
    return std::ranges::all_of(loop.regions[0].ops, [&](const Op& op) {
      if (is_mma(op)) return is_wgmma(op) && !op.attribute<bool>(kMmaKeepsA);
      return op.code == Opcode::SharedLoad || is_view(op.code) ||
             std::ranges::none_of(op.results, is_held);
    });
  }

  // ---- Emitting ----

  void rewrite_tile_loop(const Op& loop) {
    tile_loop_ = &loop;
    main_loops_ = loops_of_products(loop.regions[0]);
    const std::vector<EpilogueBuffer> buffers = plan_routes();
    if (deferred_ == nullptr) {
      copy(loop);
    } else {
      carry_result_through(loop);
    }
    tile_loop_ = nullptr;
    // Each store keeps its buffer until here. The last tile has the pipe's room to itself.
    for (const EpilogueBuffer& buffer : buffers) wait_for(buffer, 0, deferred_ == nullptr);
    if (deferred_ == nullptr) return;
    out.set_location(deferred_->location);
    send_whole(*deferred_, waiting_);
  }

  void carry_result_through(const Op& loop) {
    const Value zero = out.i32(0);
    waiting_ = {out.constant(function.type(deferred_->operands[2]), 0),
                {map_number(function, routes_.at(deferred_).tile), out.boolean(false),
                 Values(kTmaCoordinates, zero)}};
    const Values results =
        out.loop(with_result(renamed(loop.operands)), loop.attributes, [&](const Values& taken) {
          return with_result(inline_region(loop.regions[0], without_result(taken)));
        });
    bind(loop.results, without_result(results));
  }

  Values with_result(Values values) const {
    values.insert(values.end(), {waiting_.tile, waiting_.corner.is_open});
    return waiting_.corner.after(std::move(values));
  }

  /// What is taken off is the result that waits from here on.
  Values without_result(Values values) {
    const auto first = values.end() - 2 - kTmaCoordinates;
    waiting_.tile = first[0];
    waiting_.corner.is_open = first[1];
    waiting_.corner.coordinates.assign(first + 2, values.end());
    values.erase(first, values.end());
    return values;
  }

  /// Gives each part an index that the loop is sure to reach, if it runs at all.
  void plan_sending(const Op& loop) {
    const Values bounds = renamed(std::span(loop.operands).first(kLoopBounds));
    const auto [start, stop, step] = std::array{bounds[0], bounds[1], bounds[2]};
    if_waiting(out.compare(Predicate::Ge, start, stop), [&] { send_all(*deferred_, waiting_); });

    const int64_t parts = routes_.at(deferred_).through.parts;
    const Value steps = out.binary(Opcode::DivU, out.binary(Opcode::Sub, stop, start), step);
    const Value gap =
        out.binary(Opcode::Mul, out.binary(Opcode::ShrU, steps, log2_of(parts)), step);
    for (int64_t part = 0; part < parts; ++part) {
      due_.push_back(out.binary(Opcode::Add, start, out.binary(Opcode::Mul, gap, part)));
    }
  }

  void if_waiting(Value condition, const std::function<void()>& emit) {
    const Location resumed = out.location();
    out.set_location(deferred_->location);
    out.when(out.binary(Opcode::And, condition, waiting_.corner.is_open), emit);
    out.set_location(resumed);
  }

  void send_all(const Op& store, const Result& result) {
    for (int64_t part = 0; part < routes_.at(&store).through.parts; ++part) {
      send_part(store, result, part);
    }
  }

  void send_part(const Op& store, const Result& result, int64_t part) {
    const EpilogueBuffer& through = routes_.at(&store).through;
    // The tile might overlap the one before it, and must come after all of that.
    const bool is_first = part == 0;
    wait_for(through, is_first ? 0 : out.type(through.buffer).count() - 1, !is_first);
    // Left to be placed, this barrier would land outside the branch, in every iteration.
    out.effect(Opcode::SyncShared, {});
    send(result, through, part);
  }

  int64_t registers_ = kMostRegisters;  ///< Those of a consumer.
  const Op* tile_loop_ = nullptr;       ///< While it is being rewritten.
  std::vector<const Op*> main_loops_;
  std::map<const Op*, Route> routes_;
  const Op* deferred_ = nullptr;
  Result waiting_{};
  Values due_;  ///< For each of its parts, the index of the first main loop at which it leaves.
};

void remove_anchor(Function& function) {
  function.parameters.erase(function.parameters.begin() + function.anchor);
  function.body.arguments.erase(function.body.arguments.begin() + function.anchor);
  function.anchor = -1;
}

}  // namespace

void store_by_tma(Function& function, const Context& context) {
  if (function.anchor < 0) return;
  if (contains(function.body, Opcode::PipeCreate)) TileLoopStorer(function, context).run();
  if (function.tensor_maps.empty()) remove_anchor(function);
}

}  // namespace despina::gpu
