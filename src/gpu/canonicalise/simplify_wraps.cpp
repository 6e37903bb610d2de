// Kernels keep the rows of an edge tile in bounds with `index % bound` or `where(index < bound,
// index, 0)`. Those hide contiguity, and wrapped rows cannot be copied by TMA.

#include <algorithm>
#include <map>
#include <optional>

#include "analysis/address_form.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/canonicalise/spare_programs.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// The result is the index where that is below the bound, and something else elsewhere.
struct Wrap {
  Value result;
  Value index;
  Value bound;
};

/// The wrap that a selection is, if it is one.
std::optional<Wrap> as_wrap(const Function& function, const Definitions& definitions,
                            const Op& op) {
  if (op.code != Opcode::Select || !function.type(op.result()).is_tile()) return std::nullopt;
  const Op* test = definitions[op.operands[0].id];
  if (test == nullptr || test->code != Opcode::Cmp || test->operands[0] != op.operands[1] ||
      test->attribute<Predicate>(0) != Predicate::Lt || !is_integer(function.scalar(op.result()))) {
    return std::nullopt;
  }
  return Wrap{op.result(), test->operands[0], test->operands[1]};
}

/// A load that reads through a wrapped index, along the axis with these flat bits.
struct WrappedLoad {
  const Op* load;
  uint32_t bits;
};

/// Follows the elements at which an index wraps, to see whether any effect depends on them.
class WrapTracer {
 public:
  WrapTracer(const Function& function, const Definitions& definitions, Wrap wrap)
      : function_(function), definitions_(definitions), wrap_(wrap) {}

  std::optional<std::vector<WrappedLoad>> trace(const Region& home) {
    axis_[wrap_.result] = static_cast<uint32_t>(function_.type(wrap_.result).size() - 1);
    do {
      changed_ = false;
      loads_.clear();
      store_masks_.clear();
      visit(home);
    } while (changed_ && !is_observed_);
    for (const Value value : home.yielded()) is_observed_ |= axis_of(value) != 0;
    return is_observed_ ? std::nullopt : std::optional(loads_);
  }

  /// Of the stores that the trace came to.
  const Values& store_masks() const { return store_masks_; }

 private:
  uint32_t axis_of(Value value) const {
    const auto found = axis_.find(value);
    return found == axis_.end() ? 0 : found->second;
  }

  void spread(Value value, uint32_t bits) {
    if (bits == 0) return;
    const auto [entry, is_new] = axis_.try_emplace(value, bits);
    changed_ |= is_new;
    is_observed_ |= entry->second != bits;
  }

  /// Spreads to a value that must keep the whole axis, in its order.
  void spread_mapped(Value value, uint32_t bits, const BitMap& map) {
    const int first = std::countr_zero(bits);
    for (const int bit : bits_of(bits)) {
      is_observed_ |= map[bit] == kNoBit || map[bit] - map[first] != bit - first;
    }
    spread(value, map.apply(bits));
  }

  void visit(const Region& region) {
    for (const Op& op : region.ops) {
      if (op.code == Opcode::For || op.code == Opcode::If) {
        visit_control(op);
      } else if (op.code != Opcode::Yield) {
        for (size_t i = 0; i < op.operands.size(); ++i) {
          if (const uint32_t bits = axis_of(op.operands[i])) visit_use(op, i, bits);
        }
        for (const Region& inner : op.regions) {
          walk(inner, [&](const Op& nested) {
            for (const Value value : nested.operands) is_observed_ |= axis_of(value) != 0;
          });
        }
      }
    }
  }

  void visit_control(const Op& op) {
    for (const Region& region : op.regions) {
      visit(region);
      for (size_t i = 0; i < op.results.size(); ++i) {
        spread(op.results[i], axis_of(region.yielded()[i]));
        if (op.code != Opcode::For) continue;
        spread(op.results[i], axis_of(op.operands[kLoopBounds + i]));
        spread(region.arguments[i + 1], axis_of(op.results[i]));
      }
    }
  }

  void visit_use(const Op& op, size_t position, uint32_t bits) {
    if (has(op.code, Elementwise)) return spread(op.result(), bits);
    if (is_view(op.code) || op.code == Opcode::Reduce) {
      const BitMap forward = operand_bits(function_, op).inverse();
      for (const Value result : op.results) spread_mapped(result, bits, forward);
    } else if (op.code == Opcode::Dot) {
      visit_dot(op, position, bits);
    } else if (op.code == Opcode::Load) {
      spread(op.result(), bits);
      loads_.push_back({&op, bits});
      is_observed_ |= has_effects(op);
    } else if (op.code == Opcode::Store) {
      is_observed_ |= !excludes_wrapped(op.operands[1], bits);
      store_masks_.push_back(op.operands[1]);
    } else {
      is_observed_ = true;
    }
  }

  void visit_dot(const Op& dot, size_t position, uint32_t bits) {
    const Type operand = function_.type(dot.operands[position]);
    if (position == 2) return spread(dot.result(), bits);
    const int kept = operand.rank() - 2 + static_cast<int>(position);
    is_observed_ |= bits != operand.axis_mask(kept);
    spread(dot.result(), function_.type(dot.result()).axis_mask(kept));
  }

  /// The operation behind views, and the axis's bits there; zero if a view breaks the axis up.
  std::pair<Value, uint32_t> behind_views(Value value, uint32_t bits) const {
    for (const Op* op = definitions_[value.id]; op != nullptr; op = definitions_[value.id]) {
      const bool widens = op->code == Opcode::SExt;
      if (!widens && (!is_view(op->code) || op->code == Opcode::Join || op->code == Opcode::Split))
        break;
      if (!widens) bits = analysis::through_view(function_, *op, bits).value_or(0);
      value = op->operands[0];
    }
    return {value, bits};
  }

  bool is_same(Value a, uint32_t a_bits, Value b) const {
    const auto all_bits = static_cast<uint32_t>(function_.type(b).size() - 1);
    const auto left = behind_views(a, a_bits);
    const auto right = behind_views(b, all_bits);
    const Op* x = definitions_[left.first.id];
    const Op* y = definitions_[right.first.id];
    if (x != nullptr && y != nullptr && x->code == Opcode::Constant && y->code == x->code) {
      return x->attributes == y->attributes &&
             function_.scalar(x->result()) == function_.scalar(y->result());
    }
    return left == right && (left.second != 0 || !function_.type(left.first).is_tile());
  }

  /// Whether the mask is false wherever, along the axis, the index reaches the bound.
  bool excludes_wrapped(Value mask, uint32_t mask_bits) const {
    const auto is_lost = [](const analysis::Condition& part) { return part.bits[0] == 0; };
    const auto excludes = [&](const analysis::Condition& part) {
      return part.bound && !part.bound->is_inclusive && !part.bound->is_unsigned &&
             is_same(part.bound->index, part.bits[0], wrap_.index) &&
             is_same(part.bound->limit, part.bits[0], wrap_.bound);
    };
    analysis::AddressReader reader(function_, definitions_);
    return std::ranges::any_of(reader.conditions_of(mask, {mask_bits, 0}, is_lost), excludes);
  }

  const Function& function_;
  const Definitions& definitions_;
  const Wrap wrap_;
  /// For each value that depends on wrapped elements: the flat bits of the index's axis.
  std::map<Value, uint32_t> axis_;
  std::vector<WrappedLoad> loads_;
  Values store_masks_;
  bool changed_ = false;
  bool is_observed_ = false;
};

bool builds_row_address(Opcode code) {
  return is_view(code) || code == Opcode::Add || code == Opcode::Mul || code == Opcode::SExt;
}

class WrapSimplifier final : public Rewriter {
 public:
  WrapSimplifier(Function& function, const Target& target)
      : Rewriter(function),
        target_(target),
        facts_(function),
        in_address_(analysis::parts_of_addresses(function, builds_row_address)) {}

 private:
  /// Tracing takes a pass over the kernel for each wrap.
  static constexpr int kMostTraced = 16;

  bool is_row_index(const Op& op, Value index) const {
    const Type type = function.type(op.result());
    return in_address_[op.result().id] && type.is_tile() && bit_width(type.scalar()) >= 32 &&
           facts_[index].axes[last_long_axis(type)].contiguity > 1;
  }

  bool is_wrap(const Op& op, Values& divisors) const {
    return op.code == Opcode::RemS && is_row_index(op, op.operands[0]) &&
           is_non_negative_if(function, definitions, facts_, op.operands[0], divisors);
  }

  void enter(const Region& region) override {
    for (const Op& op : region.ops) {
      if (op.code == Opcode::RemS || op.code == Opcode::Select) home_[&op] = &region;
    }
  }

  void rewrite(const Op& op) override {
    Values divisors;
    if (is_wrap(op, divisors)) return rewrite_remainder(op, divisors);
    const std::optional<Wrap> selection = as_wrap(function, definitions, op);
    if (selection && is_row_index(op, selection->index) && mask_instead(op, *selection)) return;
    Values operands = renamed(op.operands);
    const auto [begin, end] = added_masks_.equal_range(&op);
    for (auto entry = begin; entry != end; ++entry) {
      const auto [in_bounds, bits] = entry->second;
      const Value mask = spread_along(in_bounds, bits, out.type(operands[1]));
      operands[1] = out.binary(Opcode::And, operands[1], mask);
    }
    copy_with(op, std::move(operands));
  }

  void rewrite_remainder(const Op& op, const Values& divisors) {
    if (mask_instead(op, {op.result(), op.operands[0], op.operands[1]}, divisors)) return;
    if (!divisors.empty() || !facts_[op.operands[1]].non_negative) return copy(op);
    bind(op.result(), out.binary(Opcode::RemU, renamed(op.operands[0]), renamed(op.operands[1])));
  }

  /// Uses the index itself, under a mask, if the wrapped elements affect nothing. Nor must any
  /// element, where one of `divisors` is negative.
  bool mask_instead(const Op& op, Wrap wrap, const Values& divisors = {}) {
    if (traced_++ >= kMostTraced) return false;
    WrapTracer tracer(function, definitions, wrap);
    const auto loads = tracer.trace(*home_.at(&op));
    const auto lies_on_an_axis = [&](const WrappedLoad& use) {
      return axis_with(function.type(use.load->result()), use.bits) >= 0;
    };
    if (!loads || !std::ranges::all_of(*loads, lies_on_an_axis)) return false;
    // A mask costs AMD's GPUs an instruction for each load, and can only win them wider tiles.
    const auto is_wide = [&](const WrappedLoad& use) {
      const bool is_one_line =
          function.type(use.load->result()).size() == function.type(wrap.result).size();
      return is_one_line ||
             access_shape(function, facts_, *use.load).vector_bytes() == kVectorBytes;
    };
    if (!target_.processor.empty() && std::ranges::all_of(*loads, is_wide)) return false;
    for (const Value divisor : divisors) {
      const auto is_off = [&](Value mask) {
        return is_off_if_negative(function, definitions, facts_, mask, divisor);
      };
      if (!std::ranges::all_of(tracer.store_masks(), is_off)) return false;
    }
    Value in_bounds = out.compare(Predicate::Lt, renamed(wrap.index), renamed(wrap.bound));
    for (const Value divisor : divisors) {
      const Value is_positive = out.compare(Predicate::Gt, renamed(divisor), 0);
      in_bounds =
          out.binary(Opcode::And, in_bounds, out.broadcast(is_positive, out.type(in_bounds)));
    }
    for (const auto [load, bits] : *loads) added_masks_.insert({load, {in_bounds, bits}});
    bind(wrap.result, renamed(wrap.index));
    return true;
  }

  Value spread_along(Value mask, uint32_t bits, Type type) {
    std::vector<int64_t> shape(type.rank(), 1);
    shape[axis_with(type, bits)] = out.type(mask).size();
    return out.broadcast(out.make(Opcode::Reshape, Type(Scalar::I1, shape), {mask}), type);
  }

  const Target& target_;
  const analysis::AccessAnalysis facts_;
  const std::vector<bool> in_address_;
  std::map<const Op*, const Region*> home_;
  std::multimap<const Op*, std::pair<Value, uint32_t>> added_masks_;
  int traced_ = 0;
};

}  // namespace

void simplify_wraps(Function& function, const Context& context) {
  const Definitions defined = definitions(function);
  bool has_wraps = false;
  walk(function.body, [&](const Op& op) {
    has_wraps |= op.code == Opcode::RemS && function.type(op.result()).is_tile();
    has_wraps |= as_wrap(function, defined, op).has_value();
  });
  if (has_wraps) WrapSimplifier(function, context.target).run();
}

}  // namespace despina::gpu
