#include "front/vectorise.h"

#include <array>
#include <functional>
#include <map>

namespace despina::front {
namespace {

using namespace ir;

class Vectoriser {
 public:
  Vectoriser(Program& program, Type like) : program_(program), like_(like) {}

  /// `active` says which elements run the region.
  Values run(const Region& region, const Values& arguments, Value active) {
    for (size_t index = 0; index < arguments.size(); ++index) {
      widened_[region.arguments[index]] = arguments[index];
    }
    for (const Op& op : region.ops) {
      if (op.code == Opcode::Yield) break;
      builder().set_location(op.location);
      const Values results = widen(op, active);
      for (size_t index = 0; index < results.size(); ++index) {
        widened_[op.results[index]] = results[index];
      }
    }
    return widen(region.yielded());
  }

 private:
  /// Takes the carried values and the elements that are still active.
  using LoopPart = std::function<Values(const Values&, Value)>;

  Builder& builder() { return program_.builder(); }
  Value both(Value a, Value b) { return builder().binary(Opcode::And, a, b); }
  Value negated(Value a) {
    return builder().binary(Opcode::Xor, a, builder().constant(builder().type(a), 1));
  }

  Values widen(const Values& values) {
    Values wide;
    for (const Value value : values) {
      const Value source = program_.replacement_of(value);
      const auto found = widened_.find(source);
      wide.push_back(found != widened_.end() ? found->second : builder().broadcast(source, like_));
    }
    return wide;
  }

  Values widen(const Op& op, Value active) {
    Values operands = widen(op.operands);
    switch (op.code) {
      case Opcode::If: return branch(op, operands[0], active);
      case Opcode::For: return counted_loop(op, operands, active);
      case Opcode::While: return open_loop(op, operands, active);
      case Opcode::Hint: return operands;
      case Opcode::Broadcast:
      case Opcode::Reshape:
        // A tile of one element is as good as a scalar.
        if (builder().type(op.result()).size() != 1) refuse(op);
        return operands;
      case Opcode::Assume: return {};
      case Opcode::ProgramId:
      case Opcode::NumPrograms:
        return {
            builder().broadcast(builder().make(op.code, Scalar::I32, {}, op.attributes), like_)};
      case Opcode::Load:
      case Opcode::Store:
      case Opcode::Atomic:
      case Opcode::AtomicCas: operands[1] = both(operands[1], active); break;
      case Opcode::Assert:
        operands[0] = builder().binary(Opcode::Or, operands[0], negated(active));
        break;
      default:
        if (!has(op.code, Elementwise) && !(op.code == Opcode::InlineAsm && !has_effects(op))) {
          refuse(op);
        }
    }
    return copy(op, std::move(operands));
  }

  [[noreturn]] static void refuse(const Op& op) {
    throw CompileError(
        "a function that is applied to each element may compute with scalars and "
        "use memory, but not use '" +
        std::string(info(op.code).mnemonic) + "' or tiles; move that out of it");
  }

  Values copy(const Op& op, Values operands) {
    std::vector<Type> types;
    for (const Value result : op.results) {
      if (builder().type(result).size() != 1) refuse(op);
      types.push_back(like_.with(builder().type(result).scalar()));
    }
    return builder().add({.code = op.code,
                          .operands = std::move(operands),
                          .attributes = op.attributes,
                          .text = op.text},
                         types);
  }

  Values select_each(Value condition, Values chosen, const Values& otherwise) {
    for (size_t index = 0; index < chosen.size(); ++index) {
      chosen[index] = builder().select(condition, chosen[index], otherwise[index]);
    }
    return chosen;
  }

  Values branch(const Op& op, Value condition, Value active) {
    const Values if_true = run(op.regions[0], {}, both(active, condition));
    const Values if_false = run(op.regions[1], {}, both(active, negated(condition)));
    return select_each(condition, if_true, if_false);
  }

  Values counted_loop(const Op& op, const Values& operands, Value active) {
    const auto predicate = op.attribute<bool>(kLoopCountsDown) ? Predicate::Gt : Predicate::Lt;
    const auto test = [&](const Values& carried, Value /*running*/) {
      return Values{builder().compare(predicate, carried[0], operands[1])};
    };
    const auto step = [&](const Values& carried, Value running) {
      Values next = run(op.regions[0], carried, running);
      next.insert(next.begin(), builder().binary(Opcode::Add, carried[0], operands[2]));
      return next;
    };
    Values initial(operands.begin() + 2, operands.end());
    initial[0] = operands[0];
    const Values results = loop(initial, active, test, step);
    return {results.begin() + 1, results.end()};
  }

  Values open_loop(const Op& op, const Values& initial, Value active) {
    const auto part = [this](const Region& region) {
      return [this, &region](const Values& carried, Value running) {
        return run(region, carried, running);
      };
    };
    return loop(initial, active, part(op.regions[0]), part(op.regions[1]));
  }

  /// Carries the elements that are still running after the loop's own values.
  Values loop(Values initial, Value active, const LoopPart& test, const LoopPart& step) {
    initial.push_back(both(active, test(initial, active)[0]));
    std::vector<Type> types;
    for (const Value value : initial) types.push_back(builder().type(value));
    Op op{.code = Opcode::While, .operands = initial};

    const Value still_running = builder().open_region(types).back();
    op.regions.push_back(builder().close_region({any(still_running)}));

    Values carried = builder().open_region(types);
    const Value running = carried.back();
    carried.pop_back();
    Values next = select_each(running, step(carried, running), carried);
    next.push_back(both(running, test(next, running)[0]));
    op.regions.push_back(builder().close_region(next));

    Values results = builder().add(std::move(op), types);
    results.pop_back();
    return results;
  }

  Value any(Value mask) {
    if (!like_.is_tile()) return mask;
    const Value flat = builder().make(Opcode::Reshape, Type(Scalar::I1, {like_.size()}), {mask});
    const std::array<Type, 2> bits = {Scalar::I1, Scalar::I1};
    const Values pair = builder().open_region(bits);
    Op op{.code = Opcode::Reduce, .operands = {flat}, .attributes = {0}};
    op.regions.push_back(builder().close_region({builder().binary(Opcode::Or, pair[0], pair[1])}));
    return builder().add(std::move(op), std::span(bits).first(1)).front();
  }

  Program& program_;
  Type like_;
  std::map<Value, Value> widened_;
};

}  // namespace

Values vectorise(Program& program, const Region& region, const Values& arguments) {
  Builder& builder = program.builder();
  const Location location = builder.location();
  const Type like = builder.type(arguments.at(0)).with(Scalar::I1);
  Values results = Vectoriser(program, like).run(region, arguments, builder.constant(like, 1));
  builder.set_location(location);
  return results;
}

}  // namespace despina::front
