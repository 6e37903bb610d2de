// The hardware's barrier waits for every warp of the cluster. So in a kernel with several roles it
// serves once, at the start, and each role then has mbarriers of its own.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "gpu/buffers.h"
#include "gpu/cluster/cluster.h"
#include "gpu/cluster_barrier.h"
#include "ir/authored.h"
#include "ir/cluster.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool holds(const Op& op, const std::function<bool(const Op&)>& test) {
  return test(op) || std::ranges::any_of(
                         op.regions, [&](const Region& inner) { return contains(inner, test); });
}

bool initialises(const Op& op) {
  return op.code == Opcode::Signal && op.attribute<SignalKind>(0) == SignalKind::Init;
}

bool is_done_by_pair(const Op& op) {
  return op.code == Opcode::TmemMultiply || op.code == Opcode::TmemCopy;
}

/// Whether an author's operation reaches another block, with no barrier of its own.
bool reaches_others(const Function& function, const Op& op) {
  if (is_done_by_pair(op)) return function.has_pairs;
  const bool may_multicast = op.code == Opcode::BoxLoad || op.code == Opcode::Signal;
  if (op.code == Opcode::Cancel || (may_multicast && is_multicast(function, op))) return true;
  return is_remote(op) && op.code != Opcode::WordsGather && op.code != Opcode::WordsScatter;
}

void meet(Folder& out) {
  out.effect(Opcode::ClusterBarrier, {}, {0});
}

bool uses_operands(const Op& op) {
  return op.code == Opcode::SharedStore || op.code == Opcode::WordsScatter ||
         op.code == Opcode::CopyWait || op.code == Opcode::TmemStore || op.code == Opcode::TmemLoad;
}

bool tells(const Op& op) {
  return op.code == Opcode::ClusterBarrier || (op.code == Opcode::Signal && is_remote(op));
}

/// A pair's first block starts the work of both, so it must hear that the other's threads are done
/// with the operands. Takes and returns whether they have used any since it last did.
bool await_partner(Region& region, bool is_untold) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    const bool has_own_order = holds(op, uses_operands) || holds(op, tells);
    if (is_untold && holds(op, is_done_by_pair) && !has_own_order) {
      ops.push_back({Opcode::FenceShared, op.location});
      ops.push_back({Opcode::ClusterBarrier, op.location, {}, {}, {0}});
      is_untold = false;
    }
    is_untold = uses_operands(op) || (is_untold && !tells(op));
    const bool repeats = op.code == Opcode::For || op.code == Opcode::While;
    // Roles tell each other by mbarriers, which are the author's.
    const bool on_entry =
        op.code != Opcode::Fork && (is_untold || (repeats && holds(op, uses_operands)));
    for (Region& inner : op.regions) is_untold |= await_partner(inner, on_entry);
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
  return is_untold;
}

/// Surrounds an author's use of other blocks with barriers.
class Guard final : public Rewriter {
 public:
  explicit Guard(Function& function) : Rewriter(function) {}

 private:
  bool reaches(const Op& op) const {
    return holds(op, [&](const Op& each) { return reaches_others(function, each); });
  }

  void rewrite(const Op& op) override {
    const bool sets_up = holds(op, initialises);
    if (is_fresh_ && reaches(op) && (!sets_up || op.code == Opcode::Fork)) {
      meet(out);
      is_fresh_ = false;
    }
    if (op.code == Opcode::Exit) meet(out);
    if (depth_ == 1) await_late_arrivals(op);
    // An earlier iteration, or the other branch, may have initialised some.
    const bool repeats = op.code == Opcode::For || op.code == Opcode::While;
    is_fresh_ |= sets_up && repeats;
    const bool was_fresh = std::exchange(on_entry_, is_fresh_);
    copy(op);
    is_fresh_ = on_entry_ || sets_up;
    on_entry_ = was_fresh;
    if (op.code == Opcode::ClusterBarrier) is_fresh_ = false;
    // Another block may write here while this one is still busy with whatever else had the bytes.
    if (op.code == Opcode::Alloc && received_.contains(op.result())) {
      out.effect(Opcode::Keep, {renamed(op.result())});
    }
  }

  /// Another block may still arrive for a phase that nothing waits for.
  void await_late_arrivals(const Op& op) {
    const bool ends_mbarrier = op.code == Opcode::Signal && received_.contains(op.operands[0]) &&
                               op.attribute<SignalKind>(0) == SignalKind::Invalidate;
    if (ends_mbarrier && has_reached_) meet(out);
    if (ends_mbarrier || op.code == Opcode::ClusterBarrier) has_reached_ = false;
    has_reached_ |= reaches(op);
  }

  void enter(const Region& region) override {
    ++depth_;
    is_fresh_ = on_entry_;
    if (&region != &function.body) return;
    walk(function.body, [&](const Op& op) {
      if (is_done_by_pair(op) || !reaches_others(function, op)) return;
      for (const Value operand : op.operands) {
        const Op* window = window_of(definitions, operand);
        received_.insert(window != nullptr ? window->operands[0] : operand);
      }
    });
  }

  void leave(const Region& region) override {
    --depth_;
    if (&region == &function.body) meet(out);
  }

  std::set<Value> received_;
  int depth_ = 0;
  bool has_reached_ = false;  ///< Another block, since the last barrier outside all regions.
  bool is_fresh_ = true;  ///< Another block may not have started, or not have its mbarriers yet.
  bool on_entry_ = true;  ///< The same, as the enclosing operation began.
};

class RoleLinker final : public Rewriter {
 public:
  explicit RoleLinker(Function& function) : Rewriter(function) {}

 private:
  static bool meets(const Op& op) { return op.code == Opcode::ClusterBarrier; }

  /// A barrier that every warp reaches before the roles part can be the hardware's.
  const Op* opening_barrier() const {
    for (const Op& op : function.body.ops) {
      if (meets(op)) return &op;
      const auto comes_too_soon = [](const Op& each) {
        return meets(each) || each.code == Opcode::Exit || each.code == Opcode::Fork ||
               each.code == Opcode::Specialise;
      };
      if (holds(op, comes_too_soon)) break;
    }
    return nullptr;
  }

  void set_up(const Region& role) {
    if (!contains(role, meets)) return;
    const Value words = allocate(out, Type::counted(Kind::Words, kClusterBarrierWords), {});
    words_[&role] = words;
    if (!contains(function.body, Opcode::Specialise)) return initialise(words);
    // Producer warps come here too, and would take themselves for the first.
    const Value warp = out.make(Opcode::WarpId, Scalar::I32, {});
    Op by_one_warp{.code = Opcode::FirstWarp, .operands = {warp, out.boolean(true)}};
    by_one_warp.regions.push_back(out.branch([&] { initialise(words); }));
    out.add(std::move(by_one_warp), {});
  }

  void initialise(Value words) {
    for (const int offset : {0, kMbarrierBytes}) {
      const Values operands = {words, out.i32(offset), out.boolean(true), out.i32(0)};
      out.effect(Opcode::Signal, operands, {attribute(SignalKind::Init), function.cluster});
    }
    const Type one(Scalar::I32, {1});
    const Values operands = {out.constant(one, kClusterBarrierCount),
                             out.constant(one.with(Scalar::I1), 1), out.constant(one, 0), words};
    out.make(Opcode::WordsScatter, one, operands, {attribute(AtomicKind::Store)});
  }

  void enter(const Region& region) override {
    if (&region == &function.body) open();
    const auto own = words_.find(&region);
    roles_.push_back(own != words_.end() ? own->second : Value(roles_.back()));
  }

  void leave(const Region& /*region*/) override { roles_.pop_back(); }

  void open() {
    set_up(function.body);
    walk(function.body, [&](const Op& op) {
      if (op.code != Opcode::Fork) return;
      for (const Region& role : op.regions) set_up(role);
    });
    opening_ = opening_barrier();
    if (opening_ == nullptr) meet(out);
  }

  void rewrite(const Op& op) override {
    if (!meets(op) || &op == opening_) return copy(op);
    copy_with(op, {roles_.back()});
  }

  std::map<const Region*, Value> words_;
  Values roles_;  ///< For each open region, its role's words.
  const Op* opening_ = nullptr;
};

}  // namespace

void link_blocks(Function& function, const Context& /*context*/) {
  if (function.cluster == 1) return;
  // A pair allocates and frees tensor memory together, even if it multiplies nothing there.
  const auto needs_others = [&](const Op& op) {
    return reaches_others(function, op) || (function.has_pairs && op.code == Opcode::TmemWindow);
  };
  if (contains(function.body, needs_others)) {
    if (function.has_pairs) await_partner(function.body, false);
    Guard(function).run();
  }
  const bool has_roles = function.producer_threads != 0 || contains(function.body, Opcode::Fork);
  if (has_roles && contains(function.body, Opcode::ClusterBarrier)) RoleLinker(function).run();
}

}  // namespace despina::gpu
