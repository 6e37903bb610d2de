// Kernels that cannot index pick a row out of a tile with `sum(where(arange == i, x, 0))`. That sum
// is the row itself, plus a zero: for floats the addition stays, since it turns -0.0 into 0.0 and
// quiets a NaN.

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "analysis/access_rules.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::opt {

using namespace ir;

namespace {

/// A tile, and the one axis along which it may vary.
struct Line {
  Value tile;
  int axis = 0;
};

/// The sum takes the place `wanted - start - offsets...`. All but the start are uniform tiles.
struct MaskedSum {
  Value source;
  Value wanted;
  int64_t start = 0;
  Values offsets;
  std::vector<const Op*> conversions;  ///< Between the `where` and the sum, last first.
};

class ExtractionFinder final : public Rewriter {
 public:
  explicit ExtractionFinder(Function& function) : Rewriter(function) {
    walk(function.body, [&](const Op& op) {
      if (auto sum = is_sum(op) ? match(op) : std::nullopt) sums_.emplace(&op, std::move(*sum));
    });
  }

  bool finds_work() const { return !sums_.empty(); }

 private:
  bool is_sum(const Op& op) const {
    if (op.code != Opcode::Reduce || op.operands.size() != 1) return false;
    const Region& region = op.regions[0];
    const Op& only = region.ops[0];
    return region.ops.size() == 2 && (only.code == Opcode::Add || only.code == Opcode::FAdd) &&
           region.yielded() == only.results &&
           std::ranges::is_permutation(only.operands, region.arguments) &&
           function.type(op.operands[0]).dim(op.attribute<int>(0)) > 1;
  }

  bool is_zero(Value value) const {
    return analysis::constant_of(function, definitions, value) == 0;
  }

  bool is_uniform(Value value) const {
    const Op* broadcast = defined_by(value, Opcode::Broadcast);
    return defined_by(value, Opcode::Constant) != nullptr ||
           (broadcast != nullptr && !function.type(broadcast->operands[0]).is_tile());
  }

  /// Follows the views that keep the axis whole.
  Line behind_views(Line line) const {
    for (const Op* op = nullptr; (op = definitions[line.tile.id]) != nullptr;) {
      const std::optional<int> inner = axis_in_operand(*op, line.axis);
      if (!inner) break;
      line = {op->operands[0], *inner};
    }
    return line;
  }

  std::optional<int> axis_in_operand(const Op& op, int axis) const {
    if (op.code == Opcode::Hint) return axis;
    if (op.code == Opcode::Permute) return op.attribute<int>(axis);
    if (op.code != Opcode::Broadcast && op.code != Opcode::Reshape) return std::nullopt;
    const Type source = function.type(op.operands[0]);
    const Type result = function.type(op.result());
    for (int inner = 0; inner < source.rank(); ++inner) {
      const bool lines_up = op.code == Opcode::Broadcast
                                ? inner == axis
                                : source.stride(inner) == result.stride(axis);
      if (lines_up && source.dim(inner) == result.dim(axis)) return inner;
    }
    return std::nullopt;
  }

  std::optional<MaskedSum> match(const Op& reduce) const {
    MaskedSum sum;
    const Op* choice = definitions[reduce.operands[0].id];
    while (choice != nullptr && (choice->code == Opcode::SExt || choice->code == Opcode::ZExt ||
                                 choice->code == Opcode::FConvert)) {
      sum.conversions.push_back(choice);
      choice = definitions[choice->operands[0].id];
    }
    if (choice == nullptr || choice->code != Opcode::Select) return std::nullopt;
    const Line mask = behind_views({choice->operands[0], reduce.attribute<int>(0)});
    const Op* test = defined_by(mask.tile, Opcode::Cmp);
    if (test == nullptr || test->attribute<Predicate>(0) > Predicate::Ne) return std::nullopt;
    const size_t kept = test->attribute<Predicate>(0) == Predicate::Eq ? 1 : 2;
    const size_t side = is_uniform(test->operands[1]) ? 1 : 0;
    sum.source = choice->operands[kept];
    sum.wanted = test->operands[side];
    const bool matches = is_zero(choice->operands[3 - kept]) && is_uniform(sum.wanted) &&
                         read_counting({test->operands[1 - side], mask.axis}, sum);
    return matches ? std::optional(sum) : std::nullopt;
  }

  /// Whether it counts up by one along the axis. It must not wrap before it is widened.
  bool read_counting(Line line, MaskedSum& sum) const {
    line = behind_views(line);
    const Op* op = definitions[line.tile.id];
    if (op != nullptr && op->code == Opcode::Add) {
      const size_t side = is_uniform(op->operands[1]) ? 1 : 0;
      sum.offsets.push_back(op->operands[side]);
      return is_uniform(op->operands[side]) &&
             read_counting({op->operands[1 - side], line.axis}, sum);
    }
    if (op != nullptr && op->code == Opcode::SExt)
      op = definitions[behind_views({op->operands[0], line.axis}).tile.id];
    if (op == nullptr || op->code != Opcode::Iota) return false;
    sum.start = op->attribute(0);
    return true;
  }

  Value scalar_of(Value uniform) {
    const Op& op = *definitions[uniform.id];
    if (op.code == Opcode::Broadcast) return renamed(op.operands[0]);
    return out.constant(function.scalar(uniform), op.attribute(0));
  }

  void rewrite(const Op& op) override {
    const auto found = sums_.find(&op);
    if (found == sums_.end()) return copy(op);
    const MaskedSum& sum = found->second;
    const int axis = op.attribute<int>(0);
    const Type source = function.type(sum.source);
    Value place = out.binary(Opcode::Sub, scalar_of(sum.wanted), sum.start);
    for (const Value offset : sum.offsets)
      place = out.binary(Opcode::Sub, place, scalar_of(offset));

    const Type rest = source.without_axis(axis);
    Value row = out.make(Opcode::Extract, rest,
                         {renamed(sum.source), out.resize(place, Scalar::I32)}, {axis});
    const Value exists = out.compare(Predicate::LtU, place, source.dim(axis));
    row = out.select(out.broadcast(exists, rest), row, out.constant(rest, 0));
    for (const Op* each : std::views::reverse(sum.conversions))
      row =
          out.make(each->code, rest.with(function.scalar(each->result())), {row}, each->attributes);
    bind(op.result(), is_float(out.scalar(row)) ? out.binary(Opcode::FAdd, row, 0) : row);
  }

  std::map<const Op*, MaskedSum> sums_;
};

}  // namespace

void find_extractions(Function& function) {
  bool reduces = false;
  walk(function.body, [&](const Op& op) { reduces |= op.code == Opcode::Reduce; });
  // An author of Scheduled IR has chosen layouts for the sum.
  if (!reduces || function.level() != Level::Tile) return;
  ExtractionFinder finder(function);
  if (finder.finds_work()) finder.run();
}

}  // namespace despina::opt
