// A loop that fetches ahead may start a load that it never needs. If that outlives the program, it
// writes to shared memory that another may have been given.
//
// A wait is added only where it must end: every phase of the mbarrier is one role's Expect, and the
// loads after it that bring just those bytes. That role carries a word with a bit for each
// mbarrier, the parity of the last phase that it began.

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "gpu/queries.h"
#include "gpu/schedule/schedule.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kMostMbarriers = 32;

bool is_signal(const Op& op, Value words, SignalKind kind) {
  return op.code == Opcode::Signal && op.operands[0] == words && op.attributes.size() == 2 &&
         op.attribute<SignalKind>(0) == kind;
}

bool holds(const Op& op, Opcode code) {
  const auto holds_it = [&](const Region& region) { return contains(region, code); };
  return op.code == code || std::ranges::any_of(op.regions, holds_it);
}

/// Finds out whether one allocation's mbarriers are used only in that way.
class MbarrierSurvey {
 public:
  MbarrierSurvey(Function& function, const Definitions& definitions, Value words)
      : function_(function), definitions_(definitions), words_(words) {
    visit(function.body, &function.body, true);
  }

  /// The region of the role that is to wait, or null.
  Region* role() const { return is_plain_ && may_outlive_ ? role_ : nullptr; }
  const std::set<int64_t>& offsets() const { return offsets_; }

  /// A phase whose loads are skipped could never end, so it need not begin.
  void skip_phases_with_their_loads() const {
    for (const auto& [expect, condition] : conditions_) expect->operands[2] = condition;
  }

 private:
  std::optional<int64_t> constant(Value value) const {
    const Op* op = definitions_[value.id];
    if (op == nullptr || op->code != Opcode::Constant) return std::nullopt;
    return op->attribute(0);
  }

  /// `role` is null where no state could be carried.
  void visit(Region& region, Region* role, bool is_top) {
    for (size_t i = 0; i < region.ops.size(); ++i) {
      Op& op = region.ops[i];
      for (Region& inner : op.regions) {
        const bool is_test = op.code == Opcode::While && &inner == op.regions.data();
        Region* const own = op.code == Opcode::Fork ? (is_top ? &inner : nullptr) : role;
        visit(inner, is_test ? nullptr : own, false);
      }
      if (std::ranges::count(op.operands, words_) == 0 || op.code == Opcode::Keep) continue;
      if (is_signal(op, words_, SignalKind::Init)) {
        is_plain_ &= is_top && role_ == nullptr && note_start(op);
      } else if (is_signal(op, words_, SignalKind::Expect)) {
        is_plain_ &= role != nullptr && (role_ == nullptr || role_ == role);
        role_ = role;
        follow_phase(op, std::span(region.ops).subspan(i + 1));
      } else {
        is_plain_ &= is_signal(op, words_, SignalKind::Wait) || expected_loads_.contains(&op);
      }
    }
  }

  bool note_start(const Op& init) {
    const std::optional<int64_t> offset = constant(init.operands[1]);
    return offset && *offset < kMostMbarriers * kWordsBytes && constant(init.operands[2]) == 1 &&
           init.attribute(1) == 1 && offsets_.insert(*offset).second;
  }

  /// The Expect's own; but if it has none, that of its first load, where that is known by then.
  Value condition_of(const Op& expect, std::span<const Op> later) const {
    const auto load = std::ranges::find_if(later, [&](const Op& op) {
      return op.code == Opcode::BoxLoad && op.operands[3] == words_ &&
             op.operands[4] == expect.operands[1];
    });
    if (constant(expect.operands[2]) != 1 || load == later.end()) return expect.operands[2];
    const Value own = load->operands[1];
    const auto defines = [&](const Op& op) { return std::ranges::count(op.results, own) != 0; };
    const bool is_known =
        function_.type(own) == Scalar::I1 && std::none_of(later.begin(), load, defines);
    return is_known ? own : expect.operands[2];
  }

  void follow_phase(Op& expect, std::span<const Op> later) {
    const Value offset = expect.operands[1];
    const Value condition = conditions_[&expect] = condition_of(expect, later);
    int64_t bytes = expect.attribute(1);
    bool is_awaited = false;
    for (const Op& op : later) {
      if (holds(op, Opcode::Exit)) break;
      if (op.code == Opcode::Signal && op.operands[0] == words_ && op.operands[1] == offset) {
        is_awaited = is_signal(op, words_, SignalKind::Wait) &&
                     (op.operands[2] == condition || constant(op.operands[2]) == 1);
        break;
      }
      if (op.code != Opcode::BoxLoad || op.attributes.size() != 1) continue;
      if (op.operands[1] != condition || op.operands[3] != words_ || op.operands[4] != offset)
        continue;
      const Type& view = function_.type(op.operands[2]);
      const TensorMap& map = function_.tensor_maps[op.attribute(0)];
      bytes -= map.bytes_brought(view.size() * byte_width(view.scalar()));
      expected_loads_.insert(&op);
    }
    is_plain_ &= bytes == 0;
    may_outlive_ |= !is_awaited;
  }

  const Function& function_;
  const Definitions& definitions_;
  const Value words_;
  Region* role_ = nullptr;
  std::set<int64_t> offsets_;
  std::set<const Op*> expected_loads_;
  std::map<Op*, Value> conditions_;
  bool is_plain_ = true;
  bool may_outlive_ = false;
};

class PhaseTracker {
 public:
  PhaseTracker(Function& function, Value words, std::set<int64_t> offsets)
      : function_(function), words_(words), offsets_(std::move(offsets)) {}

  void run(Region& role) {
    // A wait for parity 1 passes an mbarrier that is new.
    none_ = function_.new_value(Scalar::I32);
    role.ops.insert(role.ops.begin(),
                    Op{Opcode::Constant, Location::Unknown, {}, {none_}, {UINT32_MAX}});
    const Value parities = visit(role, none_);
    Op yield = std::move(role.ops.back());
    role.ops.pop_back();
    await(role.ops, parities);
    role.ops.push_back(std::move(yield));
  }

 private:
  Value add(std::vector<Op>& ops, Opcode code, Values operands, Attributes attributes = {},
            Scalar type = Scalar::I32) {
    const Value result = function_.new_value(type);
    ops.push_back({code, location_, std::move(operands), {result}, std::move(attributes)});
    return result;
  }
  Value number(std::vector<Op>& ops, int64_t value) {
    return add(ops, Opcode::Constant, {}, {value});
  }

  Value visit(Region& region, Value parities) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      if (is_signal(op, words_, SignalKind::Expect)) {
        location_ = op.location;
        parities = flipped(ops, op, parities);
      } else if (op.code == Opcode::Exit) {
        await(ops, parities);
      } else if (op.code == Opcode::For || op.code == Opcode::While || op.code == Opcode::If) {
        parities = carry_through(op, parities);
      }
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
    return parities;
  }

  bool begins_phases(const Op& control) const {
    const auto expects = [&](const Op& op) { return is_signal(op, words_, SignalKind::Expect); };
    return std::ranges::any_of(control.regions,
                               [&](const Region& region) { return contains(region, expects); });
  }

  Value carry_through(Op& control, Value parities) {
    if (!begins_phases(control)) {
      for (Region& region : control.regions) visit(region, parities);
      return parities;
    }
    const bool is_loop = control.code != Opcode::If;
    if (is_loop) control.operands.push_back(parities);
    for (Region& region : control.regions) {
      if (is_loop) region.arguments.push_back(function_.new_value(Scalar::I32));
      const Value after = visit(region, is_loop ? region.arguments.back() : parities);
      if (!is_loop || &region == &control.regions.back()) region.yielded().push_back(after);
    }
    return control.results.emplace_back(function_.new_value(Scalar::I32));
  }

  Value flipped(std::vector<Op>& ops, const Op& expect, Value parities) {
    const Value shift = number(ops, log2_of(kWordsBytes));
    const Value place = add(ops, Opcode::ShrU, {expect.operands[1], shift});
    const Value begins = add(ops, Opcode::ZExt, {expect.operands[2]});
    const Value bit = add(ops, Opcode::Shl, {begins, place});
    return add(ops, Opcode::Xor, {parities, bit});
  }

  void await(std::vector<Op>& ops, Value parities) {
    if (parities == none_) return;
    const Value always = add(ops, Opcode::Constant, {}, {1}, Scalar::I1);
    const Value one = number(ops, 1);
    for (const int64_t offset : offsets_) {
      const Value place = number(ops, offset / kWordsBytes);
      const Value shifted = add(ops, Opcode::ShrU, {parities, place});
      const Value parity = add(ops, Opcode::And, {shifted, one});
      const Value at = number(ops, offset);
      ops.push_back({Opcode::Signal,
                     location_,
                     {words_, at, always, parity},
                     {},
                     {static_cast<int64_t>(SignalKind::Wait), 0}});
    }
  }

  Function& function_;
  const Value words_;
  const std::set<int64_t> offsets_;
  Location location_ = Location::Unknown;
  Value none_;  ///< The parities before any phase, when the mbarriers may not even exist.
};

}  // namespace

void await_last_loads(Function& function, const Context& /*context*/) {
  std::set<Value> awaited;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::BoxLoad) awaited.insert(op.operands[3]);
  });
  for (const Value words : awaited) {
    const Definitions known = definitions(function);
    const MbarrierSurvey survey(function, known, words);
    if (survey.role() == nullptr) continue;
    survey.skip_phases_with_their_loads();
    PhaseTracker(function, words, survey.offsets()).run(*survey.role());
  }
}

}  // namespace despina::gpu
