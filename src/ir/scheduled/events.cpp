#include "ir/scheduled/events.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "despina/ir/builder.h"

namespace despina::ir {
namespace {

bool is_event(const Function& function, const Op& op) {
  if (own_operands(function, op).size() != op.operands.size()) return true;
  const Level level = info(op.code).level;
  const bool is_ours = level == Level::Scheduled || level == Level::Gpu;
  return (is_ours && op.code != Opcode::Convert && op.code != Opcode::Alloc) ||
         op.code == Opcode::Barrier || op.code == Opcode::Exit;
}

/// Knows the values that are counted from constants: cursors, iterations and tests of those.
class Tracer {
 public:
  Tracer(const Function& function, const Scenario& scenario)
      : function_(function),
        scenario_(scenario),
        definitions_(definitions(function)),
        numbers_(function.types.size()) {
    find_eventful(function.body);
  }

  Events run() && {
    visit(function_.body);
    return std::move(events_);
  }

 private:
  using Number = std::optional<int64_t>;

  bool find_eventful(const Region& region) {
    bool holds_any = false;
    for (const Op& op : region.ops) {
      bool holds = false;
      for (const Region& inner : op.regions) holds |= find_eventful(inner);
      if (holds) eventful_.insert(&op);
      holds_any |= holds || is_event(function_, op);
    }
    return holds_any;
  }

  void visit(const Region& region) {
    constexpr int64_t kMostSteps = 1 << 22;
    steps_ += std::ssize(region.ops);
    events_.is_cut_short |= steps_ > kMostSteps;
    for (const Op& op : region.ops) {
      if (events_.is_cut_short) return;
      for (const Value result : op.results) numbers_[result.id].reset();
      if (!has(op.code, Control)) {
        compute(op);
      } else if (eventful_.contains(&op) || op.code == Opcode::Specialise) {
        enter(op);
      }
    }
  }

  Number number(Value value) const { return numbers_[value.id]; }

  void pass(std::span<const Value> from, std::span<const Value> to) {
    std::vector<Number> passed;
    for (const Value value : from.last(to.size())) passed.push_back(number(value));
    for (size_t i = 0; i < to.size(); ++i) numbers_[to[i].id] = passed[i];
  }

  bool holds(Value condition) const {
    return number(condition).value_or(scenario_.takes_branches ? 1 : 0) != 0;
  }

  void enter(const Op& op) {
    if (op.code == Opcode::Specialise) {
      role_->push_back({&op});
      role_ = &events_.producer;
      visit(op.regions[0]);
      role_ = &events_.multiplier;
      if (op.regions.size() > 2) visit(op.regions[1]);
      role_ = &events_.consumers;
      visit(op.regions.back());
    } else if (op.code == Opcode::FirstWarp) {
      const Op* condition = definitions_[op.operands[1].id];
      fills_if_it_exists_ = condition == nullptr || condition->code != Opcode::Constant;
      if (fills_if_it_exists_ || number(op.operands[1]) != 0) visit(op.regions[0]);
      fills_if_it_exists_ = false;
    } else if (op.code == Opcode::If) {
      const Region& side = op.regions[holds(op.operands[0]) ? 0 : 1];
      visit(side);
      pass(side.yielded(), op.results);
    } else if (op.code == Opcode::For || op.code == Opcode::While) {
      repeat(op);
    }
  }

  /// A prologue counts its stages from zero.
  Number stages_filled_by(const Op& loop) const {
    if (loop.code != Opcode::For) return std::nullopt;
    const Region& body = loop.regions[0];
    const bool is_prologue = std::ranges::any_of(body.ops, [&](const Op& op) {
      return op.code == Opcode::CursorAt && op.operands[0] == body.arguments[0];
    });
    const bool counts = number(loop.operands[0]) == 0 && number(loop.operands[2]) == 1;
    return is_prologue && counts ? number(loop.operands[1]) : std::nullopt;
  }

  void repeat(const Op& loop) {
    // Deeper loops run once, lest a nest take exponential time.
    constexpr int kDeepestRepeated = 3;
    const Number stages = stages_filled_by(loop);
    const int64_t repeats = depth_ < kDeepestRepeated ? scenario_.repeats : 1;
    const int64_t count = stages.value_or(is_pipelined(loop) ? scenario_.steps : repeats);
    pass(loop.operands, loop.results);
    ++depth_;
    for (int64_t index = 0; index < count && !events_.is_cut_short; ++index) {
      for (const Region& region : loop.regions) {
        if (stages) numbers_[region.arguments[0].id] = index;
        pass(loop.results, std::span(region.arguments).last(loop.results.size()));
        visit(region);
      }
      pass(loop.regions.back().yielded(), loop.results);
    }
    --depth_;
  }

  void compute(const Op& op) {
    if (op.results.size() == 1) numbers_[op.result().id] = result_of(op);
    const bool gives_view = op.results.size() == 1 && kind_of(op.result()) == Kind::View;
    if (gives_view) {
      const bool is_moved = op.code == Opcode::Permute || op.code == Opcode::Reshape;
      views_[op.result().id] = is_moved ? views_[op.operands[0].id] : place_of(op);
    }
    if (is_event(function_, op)) record(op);
  }

  Number result_of(const Op& op) {
    const Type& type = function_.type(op.result());
    if (op.code == Opcode::MmaAsync) return ++started_;
    if (op.code == Opcode::Constant && is_integer(type.scalar()) && !type.is_tile()) {
      return sign_extended(op.attribute<uint64_t>(0), type.scalar());
    }
    const auto is_known = [&](Value value) { return number(value).has_value(); };
    if (op.operands.empty() || !std::ranges::all_of(op.operands, is_known)) return std::nullopt;
    const int64_t a = number(op.operands.front()).value_or(0);
    const int64_t b = number(op.operands.back()).value_or(0);
    switch (op.code) {
      case Opcode::CursorAt: return a >= 0 && a < type.count() ? Number(a) : std::nullopt;
      case Opcode::CursorNext: return a + 1;
      case Opcode::CursorAhead: return a + type.count() - 1;
      case Opcode::Add:
        return sign_extended(static_cast<uint64_t>(a) + static_cast<uint64_t>(b), type.scalar());
      case Opcode::Cmp:
        if (op.attribute<Predicate>(0) > Predicate::Ne) return std::nullopt;
        return (a == b) == (op.attribute<Predicate>(0) == Predicate::Eq) ? 1 : 0;
      default: return std::nullopt;
    }
  }

  Kind kind_of(Value value) const { return function_.type(value).kind(); }

  /// A stage follows its buffer among the operands.
  Place place_of(const Op& op) {
    const auto buffer =
        std::ranges::find(op.operands, Kind::Shared, [&](Value value) { return kind_of(value); });
    const int64_t position = number(buffer[1]).value_or(-1);
    const int stages = function_.type(*buffer).count();
    if (kind_of(buffer[1]) == Kind::Cursor) return {*buffer, position % stages, position};
    return {*buffer, position < stages ? position : -1, op.code == Opcode::Stage ? -1 : ++stored_};
  }

  void record(const Op& op) {
    if (op.code == Opcode::PipeRelease && !holds(op.operands[2])) return;
    Event event{&op};
    for (const Value operand : op.operands) {
      if (kind_of(operand) == Kind::View) event.places.push_back(views_[operand.id]);
      if (kind_of(operand) == Kind::Cursor) event.position = number(operand).value_or(-1);
      if (kind_of(operand) == Kind::Pending) {
        event.position = std::max(event.position, number(operand).value_or(0));
      }
    }
    if (op.code == Opcode::SharedStore || op.code == Opcode::CopyAsync) {
      event.places = {views_[op.result().id]};
    }
    if (op.code == Opcode::TmaLoad) event.places = {place_of(op)};
    const bool fills = op.code == Opcode::PipeAcquire || op.code == Opcode::PipeExpect ||
                       op.code == Opcode::TmaLoad;
    if (fills && fills_if_it_exists_ && event.position >= scenario_.steps) return;
    role_->push_back(std::move(event));
  }

  const Function& function_;
  const Scenario scenario_;
  const std::vector<const Op*> definitions_;
  std::vector<Number> numbers_;
  std::unordered_map<uint32_t, Place> views_;
  std::unordered_set<const Op*> eventful_;
  Events events_;
  std::vector<Event>* role_ = &events_.consumers;
  bool fills_if_it_exists_ = false;
  int depth_ = 0;
  int64_t steps_ = 0;
  int64_t started_ = 0;
  int64_t stored_ = 0;
};

}  // namespace

Events events_of(const Function& function, const Scenario& scenario) {
  return Tracer(function, scenario).run();
}

}  // namespace despina::ir
