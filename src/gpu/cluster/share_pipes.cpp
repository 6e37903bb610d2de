// Blocks that share tiles take the same steps along their pipes, and a stage is free only once it
// is in all of them. They meet once their mbarriers exist, and again before any ends.

#include <algorithm>
#include <string>
#include <utility>

#include "gpu/cluster/agreement.h"
#include "gpu/cluster/cluster.h"
#include "gpu/cluster/pairs.h"
#include "gpu/cluster/parts.h"
#include "gpu/plan/grid_plan.h"
#include "gpu/plan/multicast_plan.h"
#include "gpu/schedule/rasterise.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr size_t kFirstCoordinate = 3;

/// The producer's pipe, and what its loads depend on.
struct Feed {
  const Op* roles = nullptr;
  const Op* pipe = nullptr;
  std::map<Value, Values> corners;  ///< Of all loads into each buffer.
  Values control;                   ///< What decides how many steps the producer takes.

  bool has_multiplier() const { return roles->regions.size() > 2; }
  std::span<const Value> buffers() const {
    return std::span(pipe->operands).first(pipe->operands.size() - 1);
  }
};

Feed feed_of(const Function& function, const Definitions& definitions) {
  Feed feed;
  const auto roles = std::ranges::find(function.body.ops, Opcode::Specialise, &Op::code);
  if (roles == function.body.ops.end()) return feed;
  feed.roles = &*roles;
  const auto append = [](Values& list, std::span<const Value> more) {
    list.insert(list.end(), more.begin(), more.end());
  };
  walk(roles->regions[0], [&](const Op& op) {
    const auto exits = [](const Region& region) { return contains(region, Opcode::Exit); };
    if (op.code == Opcode::PipeExpect) feed.pipe = definitions[op.operands[0].id];
    if (op.code == Opcode::For) append(feed.control, std::span(op.operands).first(kLoopBounds));
    if (op.code == Opcode::If && std::ranges::any_of(op.regions, exits))
      append(feed.control, op.operands);
    if (op.code == Opcode::TmaLoad)
      append(feed.corners[op.operands[1]], std::span(op.operands).subspan(kFirstCoordinate));
  });
  return feed;
}

class PipeSharer final : public Rewriter {
 public:
  PipeSharer(Function& function, const Context& context)
      : Rewriter(function),
        context_(context),
        feed_(feed_of(function, definitions)),
        agreement_(function, definitions) {}

  /// For the blocks of one program.
  void share_proved() {
    if (feed_.pipe == nullptr) return;
    const auto all = static_cast<uint32_t>(function.cluster - 1);
    if (agreement_.proved(feed_.control) != all) return;
    for (const auto& [buffer, corners] : feed_.corners)
      proved_[buffer] = agreement_.proved(corners);
    if (std::ranges::all_of(proved_, [](const auto& entry) { return entry.second == 0; })) return;
    try_pairs();
    for (const auto& [buffer, ranks] : proved_) {
      if (ranks == 0) continue;
      remark_on(buffer, "load: fetched once for " + std::to_string(1 << std::popcount(ranks)) +
                            " blocks, by multicast");
    }
    run();
  }

  void share_checked(int programs) {
    function.cluster = programs;
    function.joins_programs = true;
    for (const auto& [buffer, corners] : feed_.corners) {
      remark_on(buffer, "load: fetched once for those of " + std::to_string(programs) +
                            " neighbouring programs that read the same tile");
    }
    run();
  }

  /// Why neighbouring programs must each fetch for themselves; empty if they need not.
  std::string_view refusal() const {
    if (feed_.pipe == nullptr) return "no producer warp fetches its tiles";
    if (contains(function.body, is_tile_loop)) return "it is persistent";
    const auto orders = [](const Op& op) {
      return op.code == Opcode::Meet || op.code == Opcode::FenceGlobal;
    };
    if (contains(function.body, orders)) return "it may write what it fetches";
    const bool is_bound = minds_its_place(function, analysis::MemoryOrder(function));
    return is_bound ? "it could tell the order in which programs run" : "";
  }

 private:
  void remark_on(Value buffer, std::string text) const {
    context_.remark(definitions[buffer.id]->location, std::move(text));
  }

  void try_pairs() {
    if (!context_.target.block_pairs || !feed_.has_multiplier()) return;
    const std::map<Value, int> rights = right_operands(function, definitions);
    const auto is_common = [&](const auto& right) { return (proved_[right.first] & 1) != 0; };
    if (rights.empty() || !std::ranges::all_of(rights, is_common)) return;
    halved_ = rights;
    function.has_pairs = true;
    for (auto& [buffer, ranks] : proved_) ranks &= ~1U;
    for (const auto& [buffer, axis] : halved_) {
      halve_buffer(function, definitions, buffer, axis);
      remark_on(buffer, "load: half for each block of a pair, which multiply together");
    }
  }

  // ---- What the blocks have in common ----

  /// Of the program whose block is at that place along axis 0.
  Values ids_at(Value x) {
    const auto ask = [&](Opcode code, int axis) { return out.make(code, Scalar::I32, {}, {axis}); };
    Values ids = {x, ask(Opcode::ProgramId, 1), ask(Opcode::ProgramId, 2)};
    if (raster_width_ == 0) return ids;
    const std::array sizes = {ask(Opcode::NumPrograms, 0), ask(Opcode::NumPrograms, 1)};
    function.raster_width = raster_width_;
    std::ranges::copy(rasterised(out, context_.tuning(), {ids[0], ids[1]}, sizes), ids.begin());
    return ids;
  }

  /// The operands of PipeShare after the pipe.
  Values common_ranks() {
    if (!function.joins_programs) {
      Values sets = {out.i32(function.cluster - 1)};
      for (const Value buffer : feed_.buffers()) sets.push_back(out.i32(proved_[buffer]));
      return sets;
    }
    const Value x = out.make(Opcode::ProgramId, Scalar::I32, {}, {0});
    const Value present =
        out.binary(Opcode::Sub, out.make(Opcode::ClusterSize, Scalar::I32, {}), 1);
    const Value first = out.binary(Opcode::Sub, x, out.make(Opcode::ClusterRank, Scalar::I32, {}));
    std::vector<Values> ids;
    for (int rank = 0; rank < function.cluster; ++rank) {
      ids.push_back(ids_at(out.binary(Opcode::Add, first, out.binary(Opcode::And, present, rank))));
    }
    const Value in_step =
        out.binary(Opcode::And, present, agreement_.checked(out, feed_.control, ids));
    Values sets = {out.i32(0)};
    for (const Value buffer : feed_.buffers()) {
      const Value same = agreement_.checked(out, feed_.corners.at(buffer), ids);
      sets.push_back(out.binary(Opcode::And, in_step, same));
      sets[0] = out.binary(Opcode::Or, sets[0], sets.back());
    }
    return sets;
  }

  // ---- Rewriting ----

  void enter(const Region& region) override {
    if (&region == &feed_.roles->regions.back()) is_in_consumers_ = true;
    if (&region != &function.body || !function.joins_programs) return;
    own_ids_ = ids_at(out.make(Opcode::ProgramId, Scalar::I32, {}, {0}));
  }

  void leave(const Region& region) override {
    if (&region == &feed_.roles->regions.back()) part();
    if (&region == feed_.roles->regions.data() && feed_.has_multiplier()) await_commits(region);
  }

  void rewrite(const Op& op) override {
    if (&op == feed_.roles) return write_roles(op);
    switch (op.code) {
      case Opcode::ProgramId:
        return own_ids_.empty() ? copy(op) : bind(op.result(), own_ids_[op.attribute(0)]);
      case Opcode::MbarrierInit: return initialise(op);
      case Opcode::MbarrierInvalidate: return is_shared(op.operands[0]) ? close(op) : copy(op);
      case Opcode::PipeExpect: return expect(op);
      case Opcode::TmaLoad: return halved_.contains(op.operands[1]) ? load_half(op) : copy(op);
      case Opcode::Exit:
        if (is_in_consumers_) part();
        return copy(op);
      default: return copy(op);
    }
  }

  /// Whether other blocks arrive at these mbarriers. A pair has its pipe of sums in common too.
  bool is_shared(Value mbarriers) const {
    if (mbarriers == feed_.pipe->operands.back()) return true;
    return function.has_pairs && std::ranges::any_of(function.body.ops, [&](const Op& op) {
             return op.code == Opcode::PipeCreate && op.operands.back() == mbarriers;
           });
  }

  /// The second run of a pipe's mbarriers counts those who free a stage.
  void initialise(const Op& op) {
    const bool frees = op.attribute(0) != 0 && op.attribute(0) == op.attribute(1) &&
                       !std::exchange(has_counted_[op.operands[0]], true);
    if (!frees || !is_shared(op.operands[0])) return copy(op);
    const int pair = function.has_pairs ? 2 : 1;
    Op wider = op;
    wider.attributes[2] *=
        op.operands[0] == feed_.pipe->operands.back() ? function.cluster / pair : pair;
    copy(wider);
  }

  void write_roles(const Op& op) {
    out.effect(Opcode::ClusterArrive, {}, {1});
    Values operands = common_ranks();
    operands.insert(operands.begin(), renamed(feed_.pipe->result()));
    out.effect(Opcode::PipeShare, std::move(operands));
    out.effect(Opcode::ClusterWait, {});
    copy(op);
  }

  void expect(const Op& op) {
    Op fewer = op;
    if (definitions[op.operands[0].id] == feed_.pipe) {
      for (const auto& [buffer, axis] : halved_)
        fewer.attributes[0] -= function.type(buffer).bytes();
    }
    copy(fewer);
  }

  void load_half(const Op& op) {
    const Type half = function.type(op.operands[1]);
    const int axis = halved_.at(op.operands[1]);
    Values operands = renamed(op.operands);
    Value& coordinate = operands[kFirstCoordinate + (axis == half.inner_axis() ? 0 : 1)];
    const Value start = out.binary(Opcode::Mul, rank_bits(out, 1), half.dim(axis));
    coordinate = out.binary(Opcode::Add, coordinate, start);
    out.effect(op.code, std::move(operands), {halved_map(function, op.attribute(0), half)});
  }

  /// No barrier covers a commit that is still on its way, so the producer waits for the last ones.
  void await_commits(const Region& producer) {
    Value cursor;
    for (const Op& op : producer.ops) {
      for (const Value result : op.results) {
        if (function.type(result).kind() == Kind::Cursor) cursor = renamed(result);
      }
    }
    for (int stage = 0; stage < out.type(cursor).count(); ++stage) {
      out.effect(Opcode::PipeAcquire, {renamed(feed_.pipe->result()), cursor});
      cursor = out.make(Opcode::CursorNext, out.type(cursor), {cursor});
    }
    out.effect(Opcode::ClusterArrive, {}, {0});
    out.effect(Opcode::ClusterWait, {});
  }

  /// The consumers arrive as soon as they can, before the stores that a release would wait for.
  void close(const Op& invalidation) {
    if (unclosed_.empty()) out.effect(Opcode::ClusterArrive, {}, {0});
    unclosed_.push_back(&invalidation);
  }

  void part() {
    if (unclosed_.empty()) out.effect(Opcode::ClusterArrive, {}, {0});
    out.effect(Opcode::ClusterWait, {});
    for (const Op* invalidation : unclosed_) copy(*invalidation);
  }

  const Context& context_;
  const Feed feed_;
  Agreement agreement_;
  const int raster_width_ = function.raster_width;
  std::map<Value, uint32_t> proved_;
  std::map<Value, int> halved_;
  std::map<Value, bool> has_counted_;
  Values own_ids_;
  bool is_in_consumers_ = false;
  std::vector<const Op*> unclosed_;
};

}  // namespace

void share_pipes(Function& function, const Context& context) {
  if (!context.target.multicast || !context.target.tma) return;
  if (function.cluster > 1) return PipeSharer(function, context).share_proved();
  const int programs = programs_to_join(function, context.target, context.options);
  if (programs == 1) return;
  PipeSharer sharer(function, context);
  const std::string_view refusal = sharer.refusal();
  if (refusal.empty()) return sharer.share_checked(programs);
  if (context.options.multicast == 0) return;
  context.remark(Location::Unknown, "grid: no multicast, as " + std::string(refusal));
}

}  // namespace despina::gpu
