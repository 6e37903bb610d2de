#include "gpu/layout/assignment.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "gpu/canonicalise/packs.h"
#include "gpu/layout/exchange.h"
#include "gpu/layout/gathers.h"
#include "gpu/layout/indexed.h"
#include "gpu/layout/traffic.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/masked_tails.h"
#include "gpu/tensor_memory.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// An index that runs ahead of its loop has lost its range, and what was proved from that. So a
/// copy may have been planned wider than it can now be seen to be.
AccessShape shape_of_copy(const Op& copy, const AccessShape& seen) {
  const auto axis = copy.attribute<int>(kAccessAxis);
  if (copy.attribute<Masking>(kAccessMasking) == Masking::Tail) {
    const int64_t vector = kVectorBytes / seen.element_bytes;
    return {axis, seen.element_bytes, vector, vector, Masking::Tail};
  }
  if (copy.attribute<Masking>(kAccessMasking) == Masking::Skip) {
    AccessShape skipping = seen;
    skipping.masking = Masking::Skip;
    return skipping;
  }
  const int64_t planned = copy.attribute(kAccessVector);
  if (planned <= seen.vector) return seen;
  return {axis, seen.element_bytes, planned, planned, Masking::Stray};
}

enum class Role : uint8_t {
  Held,     ///< A scalar, or a tile that is computed once, in its family's layout.
  Formula,  ///< Cheap to compute in any layout, from scalars and much smaller tiles.
  Shared,   ///< Read from shared memory.
  View,     ///< Another numbering of a held tile. Layouts pass through it both ways.
};

/// Values and operations that should share a layout, because elements meet one to one.
struct Family {
  Type type;
  std::optional<Layout> layout;
  std::vector<const Op*> accesses;
  std::vector<const Op*> extractions;
  std::vector<const Op*> links;  ///< Views and reductions that lead to other families.
  Values wanted;                 ///< Formulas that members use.
  uint32_t combined_bits = 0;    ///< Flat bits along which members are reduced, scanned or indexed.
  uint32_t scanned_bits = 0;
  uint32_t packed_bits = 0;    ///< Flat bits along which inline assembly takes neighbours.
  std::optional<Type> buffer;  ///< Where a member is put.
};

class Assigner {
 public:
  Assigner(const Function& function, const Definitions& definitions, const Target& target)
      : function_(function),
        target_(target),
        tuning_(target.tuning()),
        block_(function.block),
        definitions_(definitions),
        roles_(function.types.size()),
        depths_(function.types.size()),
        is_wanted_(function.types.size()),
        parents_(function.types.size()),
        traffic_(function, definitions) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  Assignment run(const analysis::AccessAnalysis& facts) {
    result_.shapes = find_masked_tails(function_, definitions_, facts, tuning_);
    walk(function_.body, [&](const Op& op) {
      if (!is_access(op.code) || result_.shapes.contains(&op)) return;
      const AccessShape shape = access_shape(function_, facts, op);
      result_.shapes[&op] = op.code == Opcode::CopyAsync ? shape_of_copy(op, shape) : shape;
    });
    walk(function_.body, [&](const Op& op) { classify(op); });
    walk(function_.body, [&](const Op& op) { relate(op); });
    walk(function_.body, [&](const Op& op) { describe(op); });
    anchor_mmas();
    anchor_pins();
    anchor_the_rest();
    return collect();
  }

 private:
  using Node = uint32_t;

  Type type(Value value) const { return function_.type(value); }
  bool has_family(Value value) const {
    const Role role = roles_[value.id];
    return type(value).is_in_registers() && (role == Role::Held || role == Role::View);
  }

  void classify(const Op& op) {
    // Formulas are evaluated recursively, so a long chain must be cut.
    constexpr int kDeepestFormula = 200;
    if (op.results.empty() || !type(op.results[0]).is_in_registers()) return;
    int depth = 0;
    bool from_formulas = true;
    bool from_held = false;
    bool from_outside = true;
    for (const Value operand : op.operands) {
      depth = std::max(depth, depths_[operand.id] + 1);
      from_formulas &= roles_[operand.id] == Role::Formula || !type(operand).is_tile();
      from_held |= has_family(operand);
      from_outside &= !has_family(operand) || is_invariant_in(op, operand);
    }
    // An address that a loop makes of what it was given is cheaper to make again than to move.
    from_formulas |= from_outside && from_held && !is_float(type(op.results[0]).scalar());
    const bool is_cheap = (has(op.code, Elementwise) && !has(op.code, Costly)) || is_view(op.code);
    Role role = Role::Held;
    if (op.code == Opcode::SharedLoad && window_of(definitions_, op.operands[0]) == nullptr) {
      role = Role::Shared;
    } else if (depth > kDeepestFormula || returns_to_pairs(op)) {
      role = Role::Held;
    } else if (op.code == Opcode::Iota || op.code == Opcode::Broadcast ||
               (is_cheap && from_formulas)) {
      role = Role::Formula;
    } else if (is_view(op.code)) {
      role = from_held ? Role::View : Role::Shared;
    }
    for (const Value result : op.results) {
      roles_[result.id] = role;
      depths_[result.id] = role == Role::Held || op.code == Opcode::SharedLoad ? 0 : depth;
    }
  }

  bool is_invariant_in(const Op& user, Value operand) const {
    return loop_depths_[operand.id] < loop_depths_[user.results[0].id];
  }

  /// Sorting networks exchange partners by reducing pairs and broadcasting the result back. As
  /// formulas, their stages would not share a layout, and each would recompute all those before it.
  bool returns_to_pairs(const Op& op) const {
    constexpr int kMostCastsAndViews = 4;
    if (op.code != Opcode::Broadcast || type(op.result()).size() != 2 * type(op.operands[0]).size())
      return false;
    const Op* source = definitions_[op.operands[0].id];
    for (int i = 0; i <= kMostCastsAndViews && source != nullptr; ++i) {
      if (source->code == Opcode::Reduce) return type(source->results[0]).is_tile();
      source = source->operands.size() == 1 ? definitions_[source->operands[0].id] : nullptr;
    }
    return false;
  }

  Node root(Node node) {
    while (parents_[node] != node) node = parents_[node] = parents_[parents_[node]];
    return node;
  }

  /// Puts `value` in the family of `node`, or notes that the family uses it.
  void join(Node node, Value value) {
    if (has_family(value)) {
      parents_[root(value.id)] = root(node);
    } else if (type(value).is_in_registers()) {
      wants_.emplace_back(node, value);
    }
  }

  void join(Node node, std::span<const Value> values) {
    for (const Value value : values) join(node, value);
  }

  Node new_node(const Op& op) {
    parents_.push_back(static_cast<Node>(parents_.size()));
    return op_nodes_[&op] = parents_.back();
  }

  void relate(const Op& op) {
    if (has(op.code, Control)) return relate_control(op);
    const bool takes_tiles = !op.operands.empty() && type(op.operands[0]).is_in_registers();
    if (op.code == Opcode::MmaWait) {
      for (size_t i = 0; i < op.results.size(); ++i) join(op.results[i].id, op.operands[i]);
    } else if (op.code == Opcode::Pin) {
      pins_.push_back(&op);
    } else if (op.code == Opcode::Relabel) {
      if (type(op.result()).is_tile()) relabels_.push_back(&op);
    } else if (op.code == Opcode::Multiply) {
      join(op.result().id, op.operands[2]);
    } else if (is_mma(op) || op.code == Opcode::Gather) {
      join(op.result().id, is_mma(op) ? op.operands[2] : op.operands.back());
    } else if (takes_tiles && works_apart(op.code)) {
      const Node node = new_node(op);
      join(node, op.operands);
      if (drops_axis(op.code)) return relate_results(op);
      if (op.code != Opcode::Histogram) join(node, op.results);
    } else if (!op.results.empty() && has_family(op.results[0])) {
      relate_results(op);
      if (!is_view(op.code)) join(op.results[0].id, op.operands);
    }
  }

  static bool works_apart(Opcode code) {
    return is_access(code) || drops_axis(code) || code == Opcode::Histogram ||
           code == Opcode::SharedStore || code == Opcode::Assert || is_print(code) ||
           code == Opcode::InlineAsm;
  }

  void relate_results(const Op& op) {
    if (type(op.results[0]).is_tile()) join(op.results[0].id, op.results);
  }

  void relate_control(const Op& op) {
    const size_t count = op.results.size();
    for (size_t i = 0; i < count; ++i) {
      const Node node = op.results[i].id;
      if (op.code != Opcode::If) join(node, std::span(op.operands).last(count)[i]);
      for (const Region& region : op.regions) {
        if (op.code != Opcode::If) join(node, std::span(region.arguments).last(count)[i]);
        if (op.code == Opcode::If || &region == &op.regions.back()) join(node, region.yielded()[i]);
      }
    }
  }

  Family& family(Node node, Type type) {
    const auto [entry, is_new] = families_.try_emplace(root(node));
    if (is_new) {
      entry->second.type = type;
      order_.push_back(&entry->second);
    }
    return entry->second;
  }
  Family& family(Value value) { return family(value.id, type(value)); }
  Family& family(const Op& op) { return family(op_nodes_.at(&op), type(op.operands[0])); }

  void describe(const Op& op) {
    for (const Value result : op.results) {
      if (has_family(result)) family(result);
    }
    if (is_mma(op)) mmas_.push_back(&op);
    if (op.code == Opcode::TmemLoad || op.code == Opcode::TmemStore) {
      tmem_accesses_.push_back(&op);
      result_.of_op[&op] = tmem_layout(function_, op);
    }
    if (op.code == Opcode::Scan) {
      family(op.results[0]).combined_bits |= axis_bits(op);
      family(op.results[0]).scanned_bits |= axis_bits(op);
    }
    if (is_view(op.code) && has_family(op.results[0])) {
      family(op.results[0]).links.push_back(&op);
      for (const Value operand : op.operands) {
        if (has_family(operand) && op.code != Opcode::Broadcast)
          family(operand).links.push_back(&op);
      }
    }
    if (!op_nodes_.contains(&op)) return;
    Family& own = family(op);
    if (is_access(op.code)) own.accesses.push_back(&op);
    if (op.code == Opcode::InlineAsm) own.packed_bits |= pack_of(op).mask();
    if (op.code == Opcode::SharedStore) own.buffer = type(op.operands[1]);
    if (drops_axis(op.code)) own.combined_bits |= axis_bits(op);
    if (op.code == Opcode::Extract) own.extractions.push_back(&op);
    if (drops_axis(op.code) && type(op.results[0]).is_tile()) own.links.push_back(&op);
  }

  uint32_t axis_bits(const Op& op) const {
    return type(op.operands[0]).axis_mask(op.attribute<int>(0));
  }

  void offer(Family& family, const Layout& layout) {
    if (family.layout) return;
    family.layout = layout;
    fresh_.push_back(&family);
  }

  /// Passes a layout to the held tiles that `value` is computed from.
  void want(Value value, const Layout& layout) {
    if (has_family(value)) return offer(family(value), layout);
    if (roles_[value.id] != Role::Formula || is_wanted_[value.id]) return;
    is_wanted_[value.id] = true;
    want_operands(*definitions_[value.id], layout);
  }

  void want_operands(const Op& op, const Layout& layout) {
    const Layout inner = is_view(op.code) ? operand_layout(function_, op, layout) : layout;
    for (const Value operand : op.operands) want(operand, inner);
  }

  void follow(const Op& link, const Family& from) {
    Family& result = family(link.results[0]);
    Layout layout = *from.layout;
    if (&result == &from && !drops_axis(link.code)) {
      if (link.code == Opcode::Join) layout = ready_for_halves(from, Opcode::Join);
      return want_operands(link, layout);
    }
    if (result.layout) return;
    if (link.code == Opcode::Split) layout = ready_for_halves(from, Opcode::Split);
    if (link.code == Opcode::Reduce) layout = reduced_layout(block_, layout, axis_bits(link));
    layout = layout.mapped(operand_bits(function_, link).inverse());
    if (link.code == Opcode::Join) layout.registers |= 1;
    offer(result, layout);
  }

  /// The layout to cross a Split in, or a Join backwards. If threads held the halves apart, each
  /// would get both, and the next step would double its registers. One exchange gives them the
  /// halves of as many steps as their registers have room for.
  Layout ready_for_halves(const Family& from, Opcode step) {
    const Layout& layout = *from.layout;
    if (layout.selector_of(0) == kNoBit || layout.registers == 0) return layout;
    const uint32_t bits = coming_halves(from, step, std::popcount(layout.registers));
    return bits == 1 && step == Opcode::Join ? layout : layout.with_registers(bits);
  }

  /// The flat bits of `start` that the nearest steps take apart: bit 0, and up to `most` in all.
  uint32_t coming_halves(const Family& start, Opcode step, int most) {
    constexpr size_t kFurthest = 256;
    const bool is_forward = step == Opcode::Split;
    BitMap same;
    same.map_run(0, 0, start.type.index_bits());
    std::deque<std::pair<const Family*, BitMap>> pending = {{&start, same}};
    std::set<const Family*> seen = {&start};
    uint32_t bits = 1;
    bool meets_split = false;
    for (; !pending.empty() && seen.size() < kFurthest; pending.pop_front()) {
      const auto& [here, to_start] = pending.front();
      for (const Op* link : here->links) {
        const bool leads_forward = &family(link->results[0]) != here;
        if (drops_axis(link->code) || leads_forward != is_forward) continue;
        meets_split |= link->code == Opcode::Split;
        if (link->code == step && std::popcount(bits) < most) bits |= mask_of(to_start[0]);
        const BitMap to_operand = operand_bits(function_, *link);
        for (const Value next : is_forward ? link->results : link->operands) {
          if (!has_family(next) || family(next).layout) continue;
          if (!seen.insert(&family(next)).second) continue;
          const BitMap to_here = is_forward ? to_operand : to_operand.inverse();
          pending.emplace_back(&family(next), to_here.then(to_start));
        }
      }
    }
    // Joins alone only choose among copies, which needs no exchange and adds no register.
    return meets_split ? bits : 1;
  }

  void settle(Family& anchored, const Layout& layout) {
    offer(anchored, layout);
    flood();
  }

  void flood() {
    for (; !fresh_.empty(); fresh_.pop_front()) {
      const Family& from = *fresh_.front();
      for (const Op* link : from.links) follow(*link, from);
      for (const Op* access : from.accesses) {
        const Layout layout = result_.of_op[access] = layout_for(*access, *from.layout);
        want(access->operands[0], layout);
        want(access->operands[1], layout);
      }
      for (const Value value : from.wanted) want(value, *from.layout);
    }
  }

  void anchor_mmas() {
    for (const auto& [node, value] : wants_) family(node, type(value)).wanted.push_back(value);
    std::ranges::stable_sort(mmas_, std::greater(), [&](const Op* mma) {
      return std::pair(type(mma->result()).size(), loop_depths_[mma->result().id]);
    });
    for (const Op* mma : mmas_) offer(family(mma->result()), mma_layouts(function_, *mma).c);
    for (const Op* access : tmem_accesses_) {
      if (access->code == Opcode::TmemLoad) offer(family(access->result()), result_.of_op[access]);
    }
    flood();
    for (const Op* mma : mmas_) {
      if (mma->attribute<bool>(kMmaKeepsA)) want(mma->operands[0], mma_layouts(function_, *mma).a);
      for (size_t side = 0; side < mma->operands.size() - kMmaOperands; ++side) {
        want(mma->operands[kMmaOperands + side], mma_layouts(function_, *mma).scales.at(side));
      }
    }
    for (const Op* access : tmem_accesses_) {
      if (access->code == Opcode::TmemStore) want(access->operands[0], result_.of_op[access]);
    }
    flood();
  }

  /// A tile takes the layout in which it is used before one to which it is converted.
  void anchor_pins() {
    obeys_author_ = true;
    for (const Op* op : relabels_)
      offer(family(op->result()), pinned_layout(*op, type(op->result())));
    for (const Op* pin : pins_)
      offer(family(pin->result()), pinned_layout(*pin, type(pin->result())));
    for (const bool converts : {false, true}) {
      for (const Op* pin : pins_) {
        if (pin->attribute<bool>(kPinConverts) == converts)
          want(pin->operands[0], pinned_layout(*pin, type(pin->result())));
      }
      flood();
    }
    obeys_author_ = false;
  }

  void anchor_the_rest() {
    std::vector<std::pair<std::pair<int64_t, int64_t>, Family*>> ranked;
    for (Family* each : order_) {
      const auto lead = leading_shape(*each);
      ranked.push_back(
          {{each->type.size(), lead ? lead->vector_bytes() * (lead->contiguous > 1) + 1 : 0},
           each});
    }
    std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
    std::map<std::vector<int64_t>, uint32_t> combined_in_shape;
    for (const auto& [rank, each] : ranked) {
      if (each->layout) continue;
      // A later pass over the same rows then finds their sums in the threads that want them.
      uint32_t& combined = combined_in_shape[each->type.shape()];
      if (each->combined_bits == 0) each->combined_bits = combined;
      combined = each->combined_bits;
      settle(*each, own_layout(*each));
      if (std::ssize(each->extractions) >= tuning_.many_extractions) share_with_results(*each);
    }
  }

  /// A tile that is built from another's rows would otherwise exchange each of them.
  void share_with_results(const Family& source) {
    const auto is_store = [](const Op* access) { return access->code == Opcode::Store; };
    for (Family* each : order_) {
      const bool is_only_stored =
          each->combined_bits == 0 && std::ranges::all_of(each->accesses, is_store);
      if (is_only_stored && each->type.same_shape(source.type))
        settle(*each, source.layout.value_or(Layout{}));
    }
  }

  AccessShape shape_of(const Op& access) const { return result_.shapes.at(&access); }

  /// The access that a family's layout should suit best.
  std::optional<AccessShape> leading_shape(const Family& family) const {
    std::optional<AccessShape> best;
    for (const Op* access : family.accesses) {
      const AccessShape shape = shape_of(*access);
      const auto merit = [](const AccessShape& s) { return std::pair(s.contiguous > 1, s.vector); };
      if (!best || merit(shape) > merit(*best)) best = shape;
    }
    return best;
  }

  int64_t share_of(Type tile) const {
    return std::max<int64_t>(tile.size() >> block_.thread_bits, 1);
  }

  Layout own_layout(const Family& family) const {
    const Type tile = family.type;
    int axis = family.buffer ? family.buffer->inner_axis() : last_long_axis(tile);
    int64_t vector = family.buffer ? 8 : 4;
    if (const auto lead = leading_shape(family)) {
      axis = lead->axis;
      vector = lead->vector;
    }
    // A thread's run must fit in one store, or each store would write parts of sectors.
    for (const Op* access : family.accesses) {
      const AccessShape shape = shape_of(*access);
      if (access->code != Opcode::Load && shape.axis == axis &&
          shape.vector_bytes() == kVectorBytes) {
        vector = std::min(vector, shape.vector);
      }
    }
    vector = std::min(vector, run_for_wide_loads(family, axis));
    const uint32_t busy_bits = family.combined_bits | family.packed_bits;
    if (const auto own = indexed_.choose(family.extractions, busy_bits, axis, vector)) return *own;
    vector = is_mostly_narrow(family, axis) ? 1 : std::min(vector, share_of(tile));
    const int64_t runs = share_of(tile) / vector;
    const uint32_t across = transposed_bits(family, axis, runs);
    uint32_t kept = across != 0 ? across : serial_bits(family, axis, runs);
    if (kept == 0) kept = following_bits(family, axis, vector, runs);
    const Layout layout = blocked_layout(block_, tile, axis, vector, family.combined_bits, kept);
    const bool fits_packs = std::popcount(family.packed_bits) <= std::popcount(layout.registers);
    return fits_packs ? layout.with_registers(family.packed_bits) : layout;
  }

  /// In long runs of 64-bit elements, each load would take a little from very many lines. Narrower
  /// loads beside them get a compromise.
  int64_t run_for_wide_loads(const Family& family, int axis) const {
    bool has_wide = false;
    bool has_narrow = false;
    for (const Op* access : family.accesses) {
      const AccessShape shape = shape_of(*access);
      if (access->code != Opcode::Load || shape.axis != axis || shape.vector == 1) continue;
      (shape.element_bytes == 8 ? has_wide : has_narrow) = true;
    }
    if (!has_wide) return kVectorBytes;
    return has_narrow ? 4 : 2;
  }

  /// Narrow accesses seldom end on a sector's edge. A warp takes several in a row, so that few
  /// sectors are shared with other warps, which may come to them much later.
  uint32_t following_bits(const Family& family, int axis, int64_t vector, int64_t runs) const {
    const auto lead = leading_shape(family);
    if (!lead || family.buffer || vector != 1 || lead->contiguous == 1) return 0;
    const int64_t wanted = std::min<int64_t>(runs, kVectorBytes / lead->element_bytes);
    const auto after_lanes = static_cast<uint32_t>(wanted - 1) << block_.lane_bits;
    return deposit(after_lanes, family.type.axis_mask(axis));
  }

  /// In a scan down columns, a thread takes its `runs` from neighbouring rows, so that only their
  /// total passes between threads. Short rows must stay with neighbouring lanes to fill sectors.
  uint32_t serial_bits(const Family& family, int axis, int64_t runs) const {
    if (family.scanned_bits == 0 || family.type.dim(axis) < tuning_.shortest_serial_row) return 0;
    return deposit(static_cast<uint32_t>(runs - 1),
                   family.scanned_bits & ~family.type.axis_mask(axis));
  }

  /// Whether most bytes go one element at a time. The few wide accesses then cost less narrowed
  /// than all the others would converted.
  bool is_mostly_narrow(const Family& family, int axis) const {
    int64_t excess = 0;
    for (const Op* access : family.accesses) {
      const AccessShape shape = shape_of(*access);
      if (shape.axis != axis || shape.contiguous == 1) continue;
      excess += shape.vector == 1 ? shape.element_bytes : -shape.element_bytes;
    }
    return excess > 0;
  }

  /// A thread that transposes a tile takes its `runs` from neighbouring rows, to write wide words.
  static uint32_t transposed_bits(const Family& family, int axis, int64_t runs) {
    const std::optional<Type>& buffer = family.buffer;
    if (!buffer || !buffer->is_transposed() || buffer->inner_axis() == axis) return 0;
    const int64_t rows = std::min<int64_t>(runs, kVectorBytes / byte_width(buffer->scalar()));
    return deposit(static_cast<uint32_t>(rows - 1), buffer->axis_mask(buffer->inner_axis()));
  }

  /// The bytes that lie side by side among those that a warp moves together.
  int64_t span_bytes(const Op& access, const AccessShape& shape, const Layout& layout) const {
    const int shift = type(access.operands[0]).axis_shift(shape.axis);
    const int64_t run = int64_t{1} << std::countr_one(layout.registers >> shift);
    const int64_t vector = std::min(run, shape.vector);
    // The cache merges a thread's neighbouring loads, if they are wide or together make one vector.
    const bool are_cheap = vector > 1 || run * shape.element_bytes <= kVectorBytes;
    // So does AMD's with stores, and a lane of RDNA 4 holds its sums in runs of two vectors.
    const bool is_cached = access.code == Opcode::Load ||
                           (access.code == Opcode::Store && target_.amd.has_matrix_core());
    const bool merges = is_cached && vector == shape.vector && are_cheap;
    const uint32_t together = layout.selected_by(0, block_.lane_bits) >> shift |
                              static_cast<uint32_t>((merges ? run : vector) - 1);
    return std::min(int64_t{1} << std::countr_one(together), shape.contiguous) *
           shape.element_bytes;
  }

  /// A tile loop has little room for an exchange. It goes in pieces along bits that stay in
  /// registers, as those beyond a line of the cache can without slowing the access.
  uint32_t piece_bits(Type tile, const AccessShape& shape, int64_t vector,
                      const Layout& family_layout) const {
    constexpr int kLineBytes = 128;
    const uint32_t in_line =
        deposit(kLineBytes / shape.element_bytes - 1, tile.axis_mask(shape.axis));
    const auto runs = static_cast<uint32_t>(share_of(tile) / vector);
    return deposit(runs - 1, family_layout.registers & ~in_line);
  }

  /// The family's layout, unless the access would waste so much that converting costs less.
  Layout layout_for(const Op& access, const Layout& family_layout) {
    constexpr int64_t kSectorBytes = 32;
    if (obeys_author_) return family_layout;
    const Type tile = type(access.operands[0]);
    const AccessShape shape = shape_of(access);
    int64_t vector = std::min(shape.vector, share_of(tile));
    if (access.code == Opcode::CopyAsync && target_.amd.copies_by_waves) {
      const Type copied = type(access.result());
      return wave_copy_layout(block_, copied, shape.axis,
                              wave_copy_bytes(block_, copied, shape.vector_bytes()));
    }
    if (access.code == Opcode::CopyAsync) {
      vector = std::max<int64_t>(vector, 4 / shape.element_bytes);
      const uint32_t kept = bits_within_gather(function_, definitions_, loop_depths_, access, shape,
                                               share_of(tile) / vector);
      return blocked_layout(block_, tile, shape.axis, vector, 0, kept);
    }
    const bool is_thin = share_of(tile) <= 2;
    const bool may_gain =
        access.code == Opcode::Store || (access.code == Opcode::Load && share_of(tile) > 1);
    if (is_thin && !may_gain) return family_layout;
    const uint32_t kept = has_tile_loop_ ? piece_bits(tile, shape, vector, family_layout) : 0;
    const Layout own = blocked_layout(block_, tile, shape.axis, vector, 0, kept);
    const int64_t enough = std::min(span_bytes(access, shape, own), kSectorBytes);
    if (!is_thin && span_bytes(access, shape, family_layout) < enough) return own;
    // AMD's shared memory is small, and what is only faster must not cost a kernel its room.
    const bool is_large = tile.size() * shape.element_bytes > target_.shared_limit / 2;
    if (is_large && target_.amd.has_matrix_core()) return family_layout;
    // Pointers that are held would have to change their layout too.
    if (has_tile_loop_ || has_family(access.operands[0])) return family_layout;
    if (traffic_.repeats_within_threads(access, family_layout)) return family_layout;
    const Layout densest = traffic_.densest_layout(access, shape, vector);
    const int64_t converted =
        traffic_.cost_of(access, shape, densest) + TrafficModel::cost_of_exchange(shape, densest);
    // The model is rough, and a conversion's barrier is certain.
    const int64_t margin = converted * 3 / 10;
    const bool pays = traffic_.cost_of(access, shape, family_layout) > converted + margin;
    return pays ? densest : family_layout;
  }

  Assignment collect() {
    result_.on_demand.resize(roles_.size());
    result_.of_value.resize(roles_.size());
    for (uint32_t id = 0; id < roles_.size(); ++id) {
      result_.on_demand[id] = roles_[id] != Role::Held;
      const auto found = families_.find(root(id));
      if (found != families_.end()) result_.of_value[id] = found->second.layout.value_or(Layout{});
    }
    for (const auto& [op, node] : op_nodes_) {
      Layout layout = family(*op).layout.value_or(Layout{});
      if (op->code == Opcode::InlineAsm) layout = assembly_layout(function_, *op, layout);
      result_.of_op.try_emplace(op, layout);
    }
    return std::move(result_);
  }

  const Function& function_;
  const Target& target_;
  const Tuning& tuning_;
  const Block block_;
  const bool has_tile_loop_ = contains(function_.body, is_tile_loop);
  const Definitions& definitions_;
  const std::vector<int> loop_depths_ = loop_depths(function_);
  const IndexedLayouts indexed_{function_, definitions_, tuning_};
  std::vector<Role> roles_;
  std::vector<int> depths_;
  std::vector<bool> is_wanted_;
  /// A union-find forest over the values, and then the operations that work apart.
  std::vector<Node> parents_;
  std::unordered_map<const Op*, Node> op_nodes_;
  std::vector<std::pair<Node, Value>> wants_;
  std::unordered_map<Node, Family> families_;
  std::vector<Family*> order_;
  std::vector<const Op*> mmas_;
  std::vector<const Op*> tmem_accesses_;
  std::vector<const Op*> pins_;
  std::vector<const Op*> relabels_;
  bool obeys_author_ = false;
  std::deque<Family*> fresh_;
  TrafficModel traffic_;
  Assignment result_;
};

}  // namespace

Assignment choose_layouts(const Function& function, const Definitions& definitions,
                          const analysis::AccessAnalysis& facts, const Target& target) {
  return Assigner(function, definitions, target).run(facts);
}

}  // namespace despina::gpu
