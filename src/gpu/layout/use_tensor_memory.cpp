// Gives tcgen05 the meaning of MmaAsync and MmaWait.
//
// The first warp starts each product after a barrier, and commits it to one of two mbarriers in
// turn; the kernel counts its commits. No product starts before all warps have seen the end of the
// one that last used its mbarrier, so no warp can mistake a phase. Sums stay in tensor memory until
// something needs them in registers.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "gpu/buffers.h"
#include "gpu/layout/layout.h"
#include "gpu/layout/sum_chains.h"
#include "gpu/mma/mma.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kCommitMbarriers = 2;

bool starts_product(const Op& op) {
  const auto holds_one = [](const Region& region) { return contains(region, Opcode::MmaAsync); };
  return op.code == Opcode::MmaAsync || std::ranges::any_of(op.regions, holds_one);
}

int running_within(const Op& control, int running);

/// The most products that may be running after the region, if so many were before it.
int running_after(const Region& region, int running) {
  for (const Op& op : region.ops) {
    if (op.code == Opcode::MmaAsync) running = std::min(running + 1, kCommitMbarriers);
    if (op.code == Opcode::MmaWait) running = std::min(running, op.attribute<int>(0));
    running = running_within(op, running);
  }
  return running;
}

/// Likewise, at the start or the end of any of a loop's or a branch's regions.
int running_within(const Op& control, int running) {
  for (int before = -1; running < kCommitMbarriers && std::exchange(before, running) != running;) {
    for (const Region& region : control.regions) {
      if (!contains(region, Opcode::MmaAsync)) continue;
      running = std::max(running, running_after(region, running));
    }
  }
  return running;
}

class SumKeeper final : public Rewriter {
 public:
  explicit SumKeeper(Function& function)
      : Rewriter(function), chains_(function), uses_(use_counts(function)) {
    const Region* home = &function.body;
    for (const Op& op : function.body.ops) {
      if (op.code == Opcode::Specialise) home = &op.regions.back();
    }
    for (const Op& op : home->ops) {
      if (first_ == nullptr && starts_product(op)) first_ = &op;
      if (starts_product(op) || op.code == Opcode::MmaWait) last_ = &op;
    }
    const auto is_chained = [](const Op& op) {
      return is_tcgen05(op) && op.attribute<bool>(kMmaIsChained);
    };
    // Rows are reduced between chained products, which is cheapest within a warp.
    spread_ = {attribute(contains(*home, is_chained) ? TmemSpread::Rows : TmemSpread::Columns)};
  }

 private:
  /// A chain's place, and the old value that it holds for now, if any.
  struct Home {
    Value tmem;
    Value occupant;
    bool is_running = false;
  };

  void rewrite(const Op& op) override {
    if (&op == first_) open_mbarriers();
    if (op.code == Opcode::MmaAsync) {
      start(op);
    } else if (op.code == Opcode::MmaBegin) {
      put(op.operands[0], op.result());
    } else if (op.code == Opcode::MmaWait) {
      finish(op);
    } else if (starts_product(op) && op.code != Opcode::Specialise) {
      rewrite_control(op);
    } else if (!is_put_off(op)) {
      pass_on(op);
    }
    if (&op != last_) return;
    out.effect(Opcode::SyncShared, {});
    out.effect(Opcode::MbarrierInvalidate, {mbarriers_});
  }

  void pass_on(const Op& op) {
    for (const Value operand : op.operands) load(operand);
    // What a branch loaded would be out of sight after it.
    const bool may_use_sums = has(op.code, Control) && op.code != Opcode::FirstWarp;
    if (may_use_sums) evict_all();
    copy(op);
    const bool is_harmless = !has_effects(op) || op.code == Opcode::PipeWait;
    is_synchronised_ = op.code == Opcode::SyncShared || (is_synchronised_ && is_harmless);
  }

  /// Sums are rescaled after the left operand has left its registers.
  bool is_put_off(const Op& op) const {
    const Op* mma = has(op.code, Elementwise) ? chains_.product_after(op.result()) : nullptr;
    return mma != nullptr && mma->attribute<bool>(kMmaKeepsA);
  }

  // ---- Commits ----

  void open_mbarriers() {
    mbarriers_ = allocate(out, Type::counted(Kind::Mbarriers, kCommitMbarriers), out.location());
    out.effect(Opcode::MbarrierInit, {mbarriers_}, {0, kCommitMbarriers, 1});
    out.effect(Opcode::SyncShared, {});
    warp_ = out.make(Opcode::WarpId, Scalar::I32, {});
    commits_ = out.i32(0);
  }

  Value low_bit(Value number) { return out.binary(Opcode::And, number, 1); }

  /// A commit before the first counts as the phase before an mbarrier's first, which has ended.
  void wait(int allowed) {
    if (running_ <= allowed) return;
    const Value number = out.binary(Opcode::Sub, commits_, allowed + 1);
    const Value parity = low_bit(out.binary(Opcode::ShrU, number, 1));
    out.effect(Opcode::MbarrierWait, {mbarriers_, low_bit(number), parity}, {0});
    running_ = allowed;
    is_synchronised_ = false;
  }

  void finish(const Op& op) {
    wait(op.attribute<int>(0));
    Values buffers = renamed(std::span(op.operands).subspan(op.results.size()));
    buffers.insert(buffers.end(), in_use_.begin(), in_use_.end());
    out.effect(Opcode::MmaWait, buffers, op.attributes);
    if (op.attribute(0) == 0) in_use_.clear();
    for (size_t i = 0; i < op.results.size(); ++i) {
      Home& home = home_of(op.operands[i]);
      if (home.occupant == op.operands[i]) {
        home = {home.tmem, op.results[i]};
      } else {
        bind(op.results[i], renamed(op.operands[i]));
      }
    }
  }

  // ---- Tensor memory ----

  Value allocate_tmem(const Type& type) {
    const Folder::Outside at_top(out, 0);
    return out.make(Opcode::TmemAlloc, type, {});
  }

  Home& home_of(Value sums) {
    Home& home = homes_[chains_.chain_of(sums)];
    if (!home.tmem) home.tmem = allocate_tmem(function.type(sums).tmem(1));
    return home;
  }

  void store(Value tile, Value tmem, Value stage) {
    out.effect(Opcode::TmemStore, {tile, tmem, stage}, spread_);
    is_synchronised_ = false;
  }

  /// If nothing uses the result, the load goes again.
  void evict(Home& home) {
    if (!home.occupant) return;
    if (home.is_running) wait(0);
    const Type tile = out.type(home.tmem).as(Kind::Plain);
    bind(home.occupant, out.make(Opcode::TmemLoad, tile, {home.tmem, out.i32(0)}, spread_));
    home = {home.tmem};
    is_synchronised_ = false;
  }

  void evict_all() {
    for (auto& [chain, home] : homes_) evict(home);
  }

  /// Sees to it that an old value has a new one.
  void load(Value old) {
    const auto found = homes_.find(chains_.chain_of(old));
    if (found != homes_.end() && found->second.occupant == old) evict(found->second);
  }

  /// Makes the place of `sums` hold the old value `given`, under that new name. If `may_skip`,
  /// zeros are not stored. Returns whether the place has the value.
  bool put(Value given, Value sums, bool may_skip = false) {
    Home& home = home_of(sums);
    bool holds_it = true;
    if (home.occupant != given) {
      load(given);
      evict(home);
      holds_it = !may_skip || out.constant_of(renamed(given)) != 0;
      if (holds_it) store(renamed(given), home.tmem, out.i32(0));
    } else if (uses_[given.id] > 1) {
      evict(home);  // Its other users come later, when the place holds something else.
    }
    home.occupant = sums;
    return holds_it;
  }

  /// With two stages, this may run while the last iteration's product reads the other.
  Value stage_operand(Value old, bool holds_scales, int stages) {
    load(old);
    const Value tmem = allocate_tmem(function.type(old).tmem(stages, holds_scales));
    store(renamed(old), tmem, stages == 1 ? out.i32(0) : low_bit(commits_));
    in_use_.insert(tmem);
    return tmem;
  }

  void start(const Op& mma) {
    wait(chains_.is_mixed(mma.result()) ? 0 : kCommitMbarriers - 1);
    const int stages = running_ != 0 && overlaps_iterations_ ? kCommitMbarriers : 1;
    Values operands(kTmemScalesA);
    const Value a = mma.operands[0];
    operands[kTmemA] =
        mma.attribute<bool>(kMmaKeepsA) ? stage_operand(a, false, stages) : renamed(a);
    operands[kTmemB] = renamed(mma.operands[1]);
    for (const Value scales : std::span(mma.operands).subspan(kMmaOperands)) {
      operands.push_back(stage_operand(scales, true, stages));
    }
    const Op* rescaling = definitions[mma.operands[2].id];
    if (rescaling != nullptr && is_put_off(*rescaling)) pass_on(*rescaling);
    out.set_location(mma.location);
    operands[kTmemAccumulates] = out.boolean(put(mma.operands[2], mma.result(), true));
    Home& home = home_of(mma.result());
    home.is_running = true;
    in_use_.insert(operands[kTmemSums] = home.tmem);
    operands[kTmemSumsStage] = out.i32(0);
    operands[kTmemStage] = low_bit(commits_);
    issue(mma, operands);
  }

  void issue(const Op& mma, const Values& operands) {
    Attributes formats(mma.attributes.begin() + kMmaAttributeCount, mma.attributes.end());
    formats.resize(2, attribute(Microformat::None));
    if (!is_synchronised_) out.effect(Opcode::SyncShared, {});
    is_synchronised_ = true;
    Op by_one_warp{.code = Opcode::FirstWarp, .operands = {warp_, out.boolean(true)}};
    by_one_warp.regions.push_back(out.branch([&] {
      out.effect(Opcode::TmemMma, operands, formats);
      out.effect(Opcode::TmemCommit, {mbarriers_, low_bit(commits_)}, {0});
    }));
    out.add(std::move(by_one_warp), {});
    commits_ = out.binary(Opcode::Add, commits_, 1);
    ++running_;
  }

  // ---- Loops and branches with products. They also carry the count of commits. ----

  bool stays(const Op& op, size_t carried) const {
    return op.code == Opcode::For && chains_.stays(op.regions[0].arguments[carried + 1]);
  }

  /// Of a list that ends with the operation's carried values, those that take registers.
  Values in_registers(const Op& op, const Values& list) const {
    Values kept;
    for (size_t i = 0; i < list.size(); ++i) {
      const size_t from_end = list.size() - i;
      const size_t count = op.results.size();
      if (from_end > count || !stays(op, count - from_end)) kept.push_back(list[i]);
    }
    return kept;
  }

  /// Gives the new values of such a list. Sums that stay go to their places, which nothing else
  /// occupies afterwards.
  Values hand_over(const Op& op, const Values& list) {
    const Values kept = in_registers(op, list);
    for (const Value value : kept) load(value);
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!stays(op, i)) continue;
      put(std::span(list).last(op.results.size())[i], op.results[i]);
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (stays(op, i)) home_of(op.results[i]).occupant = {};
    }
    evict_all();
    Values fresh = renamed(kept);
    fresh.push_back(commits_);
    return fresh;
  }

  /// The reverse, for a region's arguments or the operation's results.
  void take_over(const Op& op, const Values& list, const Values& fresh) {
    bind(in_registers(op, list), fresh);
    commits_ = fresh.back();
    is_synchronised_ = false;
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!stays(op, i)) continue;
      const Value sums = std::span(list).last(op.results.size())[i];
      Home& home = home_of(sums);
      home = {home.tmem, sums, function.type(sums).kind() == Kind::Pending};
    }
  }

  std::vector<Type> carried_types(const Op& op, const Values& list) const {
    std::vector<Type> types = out.types_of(in_registers(op, list));
    types.emplace_back(Scalar::I32);
    return types;
  }

  void rewrite_control(const Op& op) {
    const bool is_loop = op.code != Opcode::If;
    Op fresh{.code = op.code, .operands = hand_over(op, op.operands), .attributes = op.attributes};
    if (!is_loop) fresh.operands.pop_back();
    const Value commits = commits_;
    const int running = running_within(op, running_);
    const bool overlapped = overlaps_iterations_;
    overlaps_iterations_ |= is_loop && running != 0;
    for (const Region& region : op.regions) {
      running_ = running;
      commits_ = commits;
      fresh.regions.push_back(rewrite_region(op, region));
    }
    overlaps_iterations_ = overlapped;
    running_ = running;
    out.set_location(op.location);
    take_over(op, op.results, out.add(std::move(fresh), carried_types(op, op.results)));
  }

  Region rewrite_region(const Op& op, const Region& region) {
    is_synchronised_ = false;
    if (op.code == Opcode::If) {
      out.open_region(Folder::RegionKind::Branch);
    } else {
      take_over(op, region.arguments,
                out.open_region(Folder::RegionKind::Loop, carried_types(op, region.arguments)));
    }
    for (const Op& inner : std::span(region.ops).first(region.ops.size() - 1)) {
      out.set_location(inner.location);
      rewrite(inner);
    }
    const bool is_test = op.code == Opcode::While && &region == op.regions.data();
    return out.close_region(is_test ? renamed(region.yielded()) : hand_over(op, region.yielded()));
  }

  const SumChains chains_;
  const std::vector<int> uses_;
  Attributes spread_;
  // The outermost operations that use the mbarriers.
  const Op* first_ = nullptr;
  const Op* last_ = nullptr;
  Value mbarriers_;
  Value warp_;
  Value commits_;
  int running_ = 0;  ///< At most so many products may be unfinished.
  bool overlaps_iterations_ = false;
  bool is_synchronised_ =
      false;  ///< Nothing that a product must follow came after the last barrier.
  std::map<Value, Home> homes_;
  std::set<Value> in_use_;  ///< By products since the last full wait, in the order of the text.
};

}  // namespace

void use_tensor_memory(Function& function, const Context& /*context*/) {
  if (!contains(function.body, is_tcgen05)) return;
  const auto lacks_wait = [](const Op& op) { return op.code == Opcode::Mma && is_tcgen05(op); };
  if (contains(function.body, lacks_wait)) {
    throw CompileError("use_tensor_memory takes products that have their waits");
  }
  SumKeeper(function).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
