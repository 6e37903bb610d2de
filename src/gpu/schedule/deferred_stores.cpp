// Stores in a loop of rounds. The rings never finish there, so a tile leaves in parts, through the
// little room that is left. If it can wait in registers, the parts are spread over the next round's
// dots, and the tensor cores never stop for a store.

#include <algorithm>
#include <map>

#include "gpu/mma/mma.h"
#include "gpu/plan/producer_plan.h"
#include "gpu/schedule/tma_stores.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;
using ir::kLoopBounds;

namespace {

int64_t workers_registers(const Function& function) {
  const auto& ops = function.body.ops;
  const auto raise = std::ranges::find(ops, Opcode::SetRegisters, &Op::code);
  return raise == ops.end() ? kMostRegisters : raise->attribute(0);
}

int64_t room_beside_rings(const Staging& staging, const Target& target) {
  constexpr int64_t kOtherBytes = 1024;
  int64_t room = target.shared_budget() - kOtherBytes;
  for (const StagedBuffer& buffer : staging) {
    if (buffer.is_pipelined) room -= buffer.slots * buffer.slot_bytes();
  }
  return room;
}

class RoundStorer final : public BoxStorer {
 public:
  RoundStorer(Function& function, Staging& staging, const Target& target, Block block,
              Remarks* remarks)
      : BoxStorer(function, staging, target, block, remarks),
        rounds_(rounds_of(function)),
        room_(room_beside_rings(staging, target)) {}

 private:
  struct Route {
    TmaTile box;
    Outlet outlet;
  };

  void rewrite(const Op& op) override {
    if (&op == rounds_) return rewrite_rounds();
    if (!is_in_rounds_) return BoxStorer::rewrite(op);
    if (&op == postponed_) {
      waiting_ = parcel_of(op, routes_.at(&op).box);
      return;
    }
    if (routes_.contains(&op)) return send_all(op, parcel_of(op, routes_.at(&op).box));
    if (postponed_ != nullptr && &op == legs_.front()) plan_sending(op);
    copy(op);
  }

  void leave(const Region& region) override {
    if (postponed_ == nullptr || &region != legs_.front()->regions.data()) return;
    const Value index = renamed(region.arguments[0]);
    for (int64_t part = 0; part < std::ssize(due_); ++part) {
      if_waiting(out.compare(Predicate::Eq, index, due_[part]),
                 [&] { send_part(*postponed_, waiting_, part); });
    }
  }

  // ---- Planning ----

  void collect_stores(const Region& region, std::vector<const Op*>& stores) const {
    for (const Op& op : region.ops) {
      if (is_candidate(op) && panel_bytes(op) <= room_) stores.push_back(&op);
      if (is_pipelined(op)) continue;
      for (const Region& inner : op.regions) collect_stores(inner, stores);
    }
  }

  void plan_routes() {
    std::vector<const Op*> stores;
    collect_stores(rounds_->regions[0], stores);
    for (size_t i = 0; i < stores.size(); ++i) {
      const Op& store = *stores[i];
      if (panel_bytes(store) > room_) continue;
      std::optional<TmaTile> box = box_of(store);
      if (!box) continue;
      if (can_postpone(store)) postponed_ = &store;
      const auto share = room_ / static_cast<int64_t>(stores.size() - i);
      const Outlet outlet = outlet_within(store, std::max(share, panel_bytes(store)));
      room_ -= staging[outlet.buffer].slots * staging[outlet.buffer].slot_bytes();
      routes_.emplace(&store, Route{std::move(*box), outlet});
    }
  }

  /// Loads queue behind a store in the copy engine, so that large parts starve the dots.
  Outlet outlet_within(const Op& store, int64_t room) {
    const int64_t whole = tile_bytes(store);
    if (whole <= room && &store != postponed_) return make_outlet(store, 1, 1);
    int64_t part = whole;
    while (part > std::min<int64_t>(kPartBytes, room) && part > panel_bytes(store)) part /= 2;
    const bool overlaps_parts = &store != postponed_ && 2 * part <= room;
    return make_outlet(store, whole / part, overlaps_parts ? 2 : 1);
  }

  /// Every round must make the tile, after its dots, and the first loop of them must have room.
  bool can_postpone(const Op& store) const {
    const std::vector<Op>& ops = rounds_->regions[0].ops;
    const auto is_store = [&](const Op& op) { return &op == &store; };
    const Op& leg = *legs_.front();
    return std::any_of(legs_.back(), ops.data() + ops.size(), is_store) &&
           !leg.attribute<bool>(kLoopCountsDown) && only_starts_dots(leg) &&
           registers_to_postpone(store) <= workers_registers(function);
  }

  /// What any other work on tiles takes of the registers is too hard to foresee.
  bool only_starts_dots(const Op& leg) const {
    const auto is_tile = [&](Value value) { return function.type(value).is_tile(); };
    return std::ranges::all_of(leg.regions[0].ops, [&](const Op& op) {
      if (op.code == Opcode::Dot) return is_wgmma(op) && !op.attribute<bool>(kDotKeepsA);
      return op.code == Opcode::Staged || op.code == Opcode::WgmmaWait || is_view(op.code) ||
             std::ranges::none_of(op.results, is_tile);
    });
  }

  int64_t registers_to_postpone(const Op& store) const {
    const auto share_of = [&](Value value) { return registers_of(function.type(value), block); };
    const Value tile = store.operands[2];
    int64_t registers = loop_registers(function, *legs_.front(), block) + share_of(tile);
    for (const Value carried : rounds_->results) registers += share_of(carried);
    // A bias that is loaded before the loop waits through it, a value for each column of sums.
    const std::vector<Op>& ops = rounds_->regions[0].ops;
    const auto is_early_load = [&](const Op& load) {
      const auto is_it = [&](const Op& op) { return &op == &load; };
      return load.code == Opcode::Load && function.type(load.result()).is_tile() &&
             std::none_of(legs_.front(), ops.data() + ops.size(), is_it);
    };
    if (!derives_from(definitions, tile, is_early_load)) return registers;
    return registers + function.type(tile).size() / block.threads() / 2;
  }

  // ---- Emitting ----

  void rewrite_rounds() {
    legs_ = loops_of_dots(rounds_->regions[0]);
    plan_routes();
    is_in_rounds_ = true;
    if (postponed_ == nullptr) {
      copy(*rounds_);
    } else {
      carry_parcel_through_rounds();
    }
    is_in_rounds_ = false;
    // Each outlet keeps its buffer until here. The last tile has the rings' room to itself.
    std::vector<Outlet> outlets;
    for (const auto& [store, route] : routes_) outlets.push_back(route.outlet);
    std::ranges::sort(outlets, {}, &Outlet::buffer);
    for (const Outlet outlet : outlets) wait_for(outlet, 0, postponed_ == nullptr);
    if (postponed_ == nullptr) return;
    out.set_location(postponed_->location);
    send_whole(*postponed_, waiting_, routes_.at(postponed_).box);
  }

  void carry_parcel_through_rounds() {
    const Op& old = *rounds_;
    const Value zero = out.i32(0);
    waiting_ = {out.constant(function.type(postponed_->operands[2]), 0),
                {map_number(function, routes_.at(postponed_).box), out.boolean(false),
                 Values(kTmaCoordinates, zero)}};
    Op loop{.code = Opcode::For,
            .operands = with_parcel(renamed(old.operands)),
            .attributes = old.attributes};
    const std::vector<Type> types = out.types_of(std::span(loop.operands).subspan(kLoopBounds - 1));
    const Values arguments = out.open_region(ir::Folder::RegionKind::Loop, types);
    Values yielded = inline_region(old.regions[0], without_parcel(arguments));
    loop.regions.push_back(out.close_region(with_parcel(std::move(yielded))));
    out.set_location(old.location);
    bind(old.results, without_parcel(out.add(std::move(loop), std::span(types).subspan(1))));
  }

  Values with_parcel(Values values) const {
    values.insert(values.end(), {waiting_.tile, waiting_.box.is_open});
    values.insert(values.end(), waiting_.box.corner.begin(), waiting_.box.corner.end());
    return values;
  }

  /// What is taken off is the parcel that waits from here on.
  Values without_parcel(Values values) {
    const auto first = values.end() - 2 - kTmaCoordinates;
    waiting_.tile = first[0];
    waiting_.box.is_open = first[1];
    waiting_.box.corner.assign(first + 2, values.end());
    values.erase(first, values.end());
    return values;
  }

  /// Gives each part an index that the loop is sure to reach, if it runs at all.
  void plan_sending(const Op& leg) {
    const Values bounds = renamed(std::span(leg.operands).first(kLoopBounds));
    const auto [start, stop, step] = std::array{bounds[0], bounds[1], bounds[2]};
    if_waiting(out.compare(Predicate::Ge, start, stop), [&] { send_all(*postponed_, waiting_); });

    const int64_t parts = routes_.at(postponed_).outlet.parts;
    const Value steps = out.binary(Opcode::DivU, out.binary(Opcode::Sub, stop, start), step);
    const Value gap =
        out.binary(Opcode::Mul, out.binary(Opcode::ShrU, steps, log2_of(parts)), step);
    for (int64_t part = 0; part < parts; ++part) {
      due_.push_back(out.binary(Opcode::Add, start, out.binary(Opcode::Mul, gap, part)));
    }
  }

  void if_waiting(Value condition, const std::function<void()>& emit) {
    const Location resumed = out.location();
    out.set_location(postponed_->location);
    out.when(out.binary(Opcode::And, condition, waiting_.box.is_open), emit);
    out.set_location(resumed);
  }

  void send_all(const Op& store, const Parcel& parcel) {
    for (int64_t part = 0; part < routes_.at(&store).outlet.parts; ++part) {
      send_part(store, parcel, part);
    }
  }

  void send_part(const Op& store, const Parcel& parcel, int64_t part) {
    const auto& [box, outlet] = routes_.at(&store);
    // The tile might overlap that of the round before, and must come after all of it.
    const bool is_first = part == 0;
    wait_for(outlet, is_first ? 0 : staging[outlet.buffer].slots - 1, !is_first);
    // Left to be placed, this barrier would land outside the branch, in every iteration.
    out.effect(Opcode::SyncStaging, {});
    send(parcel, box, outlet, part);
  }

  const Op* const rounds_;
  int64_t room_;
  std::vector<const Op*> legs_;
  std::map<const Op*, Route> routes_;
  bool is_in_rounds_ = false;
  const Op* postponed_ = nullptr;
  Parcel waiting_{};
  Values due_;  ///< For each of its parts, the index of the first leg at which it leaves.
};

}  // namespace

void store_boxes(Function& function, Staging& staging, const Target& target, Block block,
                 Remarks* remarks) {
  RoundStorer(function, staging, target, block, remarks).run();
}

}  // namespace despina::gpu
