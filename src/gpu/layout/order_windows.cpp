// An author writes as if each operation on shared memory were done by all of a role's threads at
// once, and as if one proxy did everything. Asynchronous work counts where it is waited for.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "analysis/memory_order.h"
#include "gpu/buffers.h"
#include "gpu/layout/layout.h"
#include "gpu/roles.h"
#include "gpu/tensor_memory.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;
using analysis::Accesses;

namespace {

/// Columns of tensor memory count as bytes from here.
constexpr int64_t kFirstColumn = int64_t{1} << 32;

/// A use of some bytes of shared memory.
struct Touch {
  int64_t begin = 0;
  int64_t end = 0;
  bool writes = false;
  bool is_by_leader = false;
  bool is_by_quarters = false;  ///< Each of four warps keeps to its own lanes of tensor memory.

  bool conflicts_with(const Touch& other) const {
    return begin < other.end && other.begin < end && (writes || other.writes) &&
           !(is_by_leader && other.is_by_leader) && !(is_by_quarters && other.is_by_quarters);
  }

  friend auto operator<=>(const Touch&, const Touch&) = default;
};

using Touches = std::set<Touch>;

bool any_conflict(const Touches& earlier, const Touches& later) {
  return std::ranges::any_of(later, [&](const Touch& touch) {
    return std::ranges::any_of(earlier, [&](const Touch& e) { return touch.conflicts_with(e); });
  });
}

/// What may have happened on the way to some point.
struct History {
  Touches unordered;  ///< Since the last barrier.
  Touches unfenced;   ///< By threads, since the last proxy fence.
  /// Since the last barrier, other threads than the leader have done what an arrival vouches for.
  bool has_acted = false;
  Accesses global;  ///< By threads, since the last proxy fence for global memory.

  void merge(const History& other) {
    unordered.insert(other.unordered.begin(), other.unordered.end());
    unfenced.insert(other.unfenced.begin(), other.unfenced.end());
    has_acted |= other.has_acted;
    global |= other.global;
  }

  void pass_barrier() {
    unordered.clear();
    has_acted = false;
  }

  friend bool operator==(const History&, const History&) = default;
};

/// What one operation does.
struct Effect {
  Touches starts;  ///< These must follow all earlier ones that they conflict with.
  bool is_async_proxy = false;
  bool arrives = false;
  History leaves;
};

class WindowOrderer {
 public:
  explicit WindowOrderer(const Function& function)
      : function_(function), definitions_(definitions(function)), order_(function) {
    walk(function_.body, [&](const Op& op) {
      const Touches touches = effect_of(op).starts;
      scatters_ |= op.code == Opcode::BoxStore && rows_of(function_, op);
      started_[op.code].insert(touches.begin(), touches.end());
      tracks_ |= op.code == Opcode::Signal && op.attribute<SignalKind>(0) == SignalKind::Track;
    });
  }

  /// The region is a copy of one of the function's.
  void visit(Region& region, History& history) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      const Effect effect = effect_of(op);
      const Location location = op.location;
      if (!analysis::may_pass(by_tma(op), history.global)) {
        ops.push_back({Opcode::SyncShared, location});
        ops.push_back({Opcode::FenceGlobal, location});
        history.pass_barrier();
        history.global = {};
      }
      history.global |= by_threads(op);
      if (effect.is_async_proxy && any_conflict(history.unfenced, effect.starts)) {
        ops.push_back({Opcode::FenceShared, location});
        history.unfenced.clear();
      }
      if ((effect.arrives && history.has_acted) || any_conflict(history.unordered, effect.starts)) {
        ops.push_back({Opcode::SyncShared, location});
        history.pass_barrier();
      }
      follow(op, history);
      history.merge(effect.leaves);
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
  }

 private:
  /// A loop's count too, so that one fence before it may serve for all its iterations.
  Accesses by_tma(const Op& op) const {
    if (op.code == Opcode::BoxLoad) return {.reads = order_.places(op.operands[0])};
    if (op.code == Opcode::BoxStore) return {.writes = order_.places(op.operands[0])};
    Accesses all;
    if (op.code != Opcode::For && op.code != Opcode::While) return all;
    for (const Region& region : op.regions) {
      for (const Op& inner : region.ops) all |= by_tma(inner);
    }
    return all;
  }

  /// What an acquire learns of counts as written.
  Accesses by_threads(const Op& op) const {
    const auto reached = [&] { return order_.places(op.operands[0]); };
    switch (op.code) {
      case Opcode::Load: return {reached(), has_effects(op) ? analysis::kAnywhere : 0};
      case Opcode::CopyAsync: return {.reads = reached()};
      case Opcode::Store: return {.writes = reached()};
      case Opcode::Atomic:
      case Opcode::AtomicCas: {
        const bool acquires = analysis::acquires(analysis::ordering_of(op));
        return {.writes = acquires ? analysis::kAnywhere : reached()};
      }
      default: return {};
    }
  }

  void follow(Op& op, History& history) {
    switch (op.code) {
      case Opcode::FenceShared: history.unfenced.clear(); break;
      case Opcode::FenceGlobal: history.global = {}; break;
      case Opcode::Barrier:
      case Opcode::ClusterBarrier:
      case Opcode::SyncShared: history.pass_barrier(); break;
      case Opcode::WordsAddress: addressed_.merge(places_of(op, true)); break;
      case Opcode::InlineAsm:
        // A barrier for one of its views may have come after the address of another.
        if (has_effects(op)) history.merge({addressed_, std::exchange(addressed_, {})});
        break;
      case Opcode::If: history = after_either(op, history); break;
      case Opcode::For:
      case Opcode::While: follow_loop(op, history); break;
      case Opcode::Fork:
        history.pass_barrier();
        of_workers_ = after_either(op, history);
        break;
      case Opcode::Rejoin:
        history.merge(of_workers_);
        history.pass_barrier();
        break;
      default: break;
    }
  }

  History after_either(Op& op, const History& before) {
    History after;
    const int own_warps = warps_;
    for (size_t i = 0; i < op.regions.size(); ++i) {
      if (op.code == Opcode::Fork) warps_ = op.attribute<int>(2 * i);
      History inside = before;
      visit(op.regions[i], inside);
      after.merge(inside);
    }
    warps_ = own_warps;
    return after;
  }

  /// A loop remembers what reached its top, so that a nest takes no exponential time.
  void follow_loop(Op& loop, History& history) {
    History& top = at_tops_[loop.regions.data()];
    top.merge(history);
    while (true) {
      const History before = history = top;
      History tested;
      for (Region& region : loop.regions) {
        visit(region, history);
        if (&region != &loop.regions.back()) tested = history;
      }
      top.merge(history);
      history = loop.code == Opcode::While ? tested : top;
      if (top == before) return;
    }
  }

  /// All of an Alloc; or `bytes` of it, if the offset is a constant.
  Touch place(Value allocated, Value offset = {}, int64_t bytes = 0) const {
    const int64_t base = definitions_[allocated.id]->attribute(0);
    const Op* constant = offset ? definitions_[offset.id] : nullptr;
    if (constant == nullptr || constant->code != Opcode::Constant) {
      return {base, base + bytes_of(function_.type(allocated))};
    }
    return {base + constant->attribute(0), base + constant->attribute(0) + bytes};
  }

  Touch place_in_window(Value buffer, Value offset) const {
    const Op& window = *definitions_[buffer.id];
    int64_t last = window.attribute(kWindowSlice);
    for (const int64_t each : offsets_of(function_, window)) last |= each;
    const int64_t end =
        padded(last, paddings_of(function_, window)) + byte_width(function_.scalar(buffer));
    return place(window.operands[0], offset, end);
  }

  /// Of the operation's words, windows, views and scratch, but for a copy's mbarrier.
  Touches places_of(const Op& op, bool writes) const {
    Touches touches;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Value operand = op.operands[i];
      const Kind kind = function_.type(operand).kind();
      Touch touch;
      if (kind == Kind::View) {
        const Values& stage = definitions_[operand.id]->operands;
        touch = place_in_window(stage[0], stage[1]);
      } else if (kind == Kind::Shared) {
        touch = place_in_window(operand, op.operands[i + 1]);
      } else if (op.code == Opcode::Signal && kind == Kind::Words) {
        touch = place(operand, op.operands[1], kMbarrierBytes);
      } else if (kind == Kind::Scratch ||
                 (kind == Kind::Words && op.code != Opcode::BoxLoad && op.code != Opcode::Cancel)) {
        touch = place(operand);
      } else {
        continue;
      }
      touches.insert({touch.begin, touch.end, writes, is_by_leader(op) && !rows_of(function_, op)});
    }
    return touches;
  }

  Touch place_in_columns(Value tmem, bool writes) const {
    const Op& window = *definitions_[tmem.id];
    const Op& columns = *definitions_[window.operands[0].id];
    const Op* offset = definitions_[window.operands[1].id];
    const int64_t base = kFirstColumn + columns.attribute(0);
    if (offset == nullptr || offset->code != Opcode::Constant) {
      return {base, base + columns_of(function_.type(columns.result())), writes};
    }
    const int64_t first = base + offset->attribute(0) % kTmemLane;
    const auto last = static_cast<uint32_t>(function_.type(tmem).size() - 1);
    return {first, first + TmemOffsets(function_, window).words(last) % kTmemLane + 1, writes};
  }

  Effect effect_on_columns(const Op& op) const {
    const bool stores = op.code == Opcode::TmemStore;
    Touch touch = place_in_columns(op.operands[stores ? 1 : 0], stores);
    touch.is_by_quarters = warps_ == kGroupWarps;
    return {.starts = {touch}, .leaves = {{touch}, {}, true}};
  }

  Effect effect_of_tcgen05(const Op& op) const {
    Effect effect{.starts = places_of(op, false), .is_async_proxy = true};
    const size_t written = op.code == Opcode::TmemCopy ? 1 : kTmemSums;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (function_.type(op.operands[i]).kind() != Kind::Tmem) continue;
      effect.starts.insert(place_in_columns(op.operands[i], i == written));
    }
    return effect;
  }

  Touches started_by(Opcode code) const {
    const auto found = started_.find(code);
    return found == started_.end() ? Touches{} : found->second;
  }

  Effect plain_access(const Op& op, bool writes) const {
    const Touches touches = places_of(op, writes);
    return {.starts = touches, .leaves = {touches, touches, true}};
  }

  Effect effect_of_box_load(const Op& op) const {
    Effect effect{.starts = places_of(op, true), .is_async_proxy = true};
    // Other warps than the one that initialised the mbarrier gather too.
    if (rows_of(function_, op)) {
      effect.starts.insert(place(op.operands[3], op.operands[4], kMbarrierBytes));
    }
    return effect;
  }

  Effect effect_of_signal(const Op& op) const {
    const auto kind = op.attribute<SignalKind>(0);
    if (kind == SignalKind::Arrive || kind == SignalKind::Expect || kind == SignalKind::Commit ||
        kind == SignalKind::Bring) {
      return {.arrives = true};
    }
    const Touches touches = places_of(op, is_by_leader(op));
    const bool lands_copies = kind == SignalKind::Wait && tracks_;
    return {.starts = touches,
            .leaves = {touches, lands_copies ? started_by(Opcode::CopyAsync) : Touches{},
                       !is_by_leader(op)}};
  }

  Effect effect_of(const Op& op) const {
    switch (op.code) {
      case Opcode::SharedLoad:
      case Opcode::WordsGather: return plain_access(op, false);
      case Opcode::SharedStore:
      case Opcode::WordsAddress:
      case Opcode::WordsScatter: return plain_access(op, true);
      case Opcode::BoxDescribe: {
        const Touches touches = places_of(op, true);
        return {.starts = touches, .leaves = {touches, touches}};
      }
      case Opcode::Signal: return effect_of_signal(op);
      case Opcode::CopyAsync: return {.starts = places_of(op, true), .leaves = {.has_acted = true}};
      case Opcode::CopyWait:
        return {.leaves = {started_by(Opcode::CopyAsync), started_by(Opcode::CopyAsync), true}};
      case Opcode::Multiply: return {.starts = places_of(op, false), .is_async_proxy = true};
      case Opcode::MmaWait: return {.leaves = {started_by(Opcode::Multiply), {}, true}};
      case Opcode::BoxLoad: return effect_of_box_load(op);
      case Opcode::BoxStore: return {.starts = places_of(op, false), .is_async_proxy = true};
      case Opcode::BoxWait: return {.leaves = {started_by(Opcode::BoxStore), {}, scatters_}};
      case Opcode::TmemLoad:
      case Opcode::TmemStore: return effect_on_columns(op);
      case Opcode::TmemMultiply:
      case Opcode::TmemCopy: return effect_of_tcgen05(op);
      case Opcode::TmemReserve: return plain_access(op, true);
      case Opcode::TmemOpen: return {.leaves = {.unfenced = places_of(op, false)}};
      case Opcode::Cancel: return {.starts = places_of(op, true), .is_async_proxy = true};
      case Opcode::TmemAlloc:
      case Opcode::Barrier:
      case Opcode::ClusterBarrier:
      case Opcode::SyncShared:
      case Opcode::FenceGlobal:
      case Opcode::Keep:
      case Opcode::Alloc:
      case Opcode::Fork:
      case Opcode::Rejoin: return {};
      default: break;
    }
    // The barriers after scratch are placed in Thread IR.
    const bool takes_scratch = own_operands(function_, op).size() != op.operands.size();
    const Touches scratch = takes_scratch ? places_of(op, true) : Touches{};
    return {.starts = scratch,
            .leaves = {{}, scratch, has(op.code, Reads) || has(op.code, Writes)}};
  }

  const Function& function_;
  const Definitions definitions_;
  const analysis::MemoryOrder order_;
  int warps_ = function_.block.warps();  ///< Of the role that is being visited.
  std::map<Opcode, Touches> started_;    ///< Anywhere in the kernel.
  bool tracks_ = false;
  bool scatters_ = false;
  std::map<const Region*, History> at_tops_;
  History of_workers_;
  Touches addressed_;  ///< For the next assembly.
};

}  // namespace

void order_windows(Function& function, const Context& /*context*/) {
  Region body = function.body;
  History history;
  WindowOrderer(function).visit(body, history);
  function.body = std::move(body);
}

}  // namespace despina::gpu
