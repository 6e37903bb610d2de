// Layouts, on a GPU and on a CPU, move the bits of an element's index, so every dimension must be a
// power of two. A tile of 80 columns becomes one of 64 and one of 16, and each operation on it one
// on each. Where exact pieces would be too many or too small, the last is padded. Padding holds
// anything, and every operation that could show it is masked.

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "analysis/access_rules.h"
#include "analysis/ranges.h"
#include "ir/continued.h"
#include "ir/rewriter.h"
#include "opt/legalise/combine.h"
#include "opt/legalise/rearrange.h"
#include "opt/passes.h"

namespace despina::opt {

using namespace ir;

namespace legalise {
namespace {

bool has_only_powers_of_two(const Function& function, const Op& op) {
  const auto is_so = [&](Value value) { return function.type(value).is_power_of_two(); };
  return std::ranges::all_of(op.operands, is_so) && std::ranges::all_of(op.results, is_so);
}

class TileLegaliser final : public Rewriter {
 public:
  explicit TileLegaliser(Function& function)
      : Rewriter(function), partitions_(function), ranges_(function) {}

 private:
  void rewrite(const Op& op) override {
    switch (op.code) {
      case Opcode::Slice:
      case Opcode::Concat: return rewrite_excerpts(op);
      case Opcode::Position: return bind(op.result(), position(op));
      case Opcode::Extract: return rewrite_extract(op);
      default: return has_only_powers_of_two(function, op) ? copy(op) : rewrite_in_pieces(op);
    }
  }

  void rewrite_in_pieces(const Op& op) {
    if (has(op.code, Control)) return rewrite_control(op);
    const auto in = [&](size_t index) { return pieces_of(op.operands[index]); };
    switch (op.code) {
      case Opcode::Broadcast:
      case Opcode::Permute: return rewrite_view(op);
      case Opcode::Reshape: return define(op.result(), reshape(out, in(0), axes_of(op.result())));
      case Opcode::Gather:
        return define(op.result(), gather(out, in(0), in(1), op.attribute<int>(0)));
      case Opcode::Histogram:
        return define(op.result(), histogram(out, in(0), in(1), axes_of(op.result())));
      case Opcode::Dot:
        return define(op.result(),
                      multiply(out, op, factor(op.operands[0]), factor(op.operands[1]), in(2)));
      case Opcode::Reduce:
      case Opcode::Scan: return rewrite_combination(op);
      case Opcode::Print: return rewrite_print(op);
      default: return rewrite_each_piece(op);
    }
  }

  // ---- The pieces of old values ----

  Axes axes_of(Value old) const { return partitions_.of(function.type(old)); }

  Pieces pieces_of(Value old) const {
    return {axes_of(old),
            function.type(old).is_power_of_two() ? Values{renamed(old)} : pieces_.at(old)};
  }

  std::vector<Pieces> pieces_of(const Values& old) const {
    std::vector<Pieces> all;
    all.reserve(old.size());
    for (const Value value : old) all.push_back(pieces_of(value));
    return all;
  }

  void define(Value old, Values pieces) {
    bind(old, pieces[0]);
    if (!function.type(old).is_power_of_two()) pieces_[old] = std::move(pieces);
  }

  void define(Value old, Pieces pieces) { define(old, std::move(pieces.values)); }

  // ---- Control ----

  Values flattened(const Values& old) const {
    Values all;
    for (const Pieces& tile : pieces_of(old))
      all.insert(all.end(), tile.values.begin(), tile.values.end());
    return all;
  }

  std::vector<Type> flattened_types(const Values& old) const {
    std::vector<Type> types;
    for (const Value value : old) {
      const Axes axes = axes_of(value);
      for (const Cell& cell : cells_of(axes))
        types.push_back(piece_type(axes, cell, function.scalar(value)));
    }
    return types;
  }

  void define_flattened(const Values& old, const Values& fresh) {
    auto next = fresh.begin();
    for (const Value value : old)
      define(value, make_pieces(axes_of(value), [&](const Cell& /*cell*/) { return *next++; }));
  }

  void rewrite_control(const Op& op) {
    Op fresh{.code = op.code, .operands = flattened(op.operands), .attributes = op.attributes};
    const auto kind = is_branch(op.code) ? Folder::RegionKind::Branch : Folder::RegionKind::Loop;
    for (const Region& region : op.regions) {
      define_flattened(region.arguments, out.open_region(kind, flattened_types(region.arguments)));
      inline_region(region, renamed(region.arguments));
      fresh.regions.push_back(out.close_region(flattened(region.yielded())));
    }
    out.set_location(op.location);
    define_flattened(op.results, out.add(std::move(fresh), flattened_types(op.results)));
  }

  // ---- Operations whose pieces line up ----

  void rewrite_each_piece(const Op& op) {
    const std::vector<Pieces> operands = pieces_of(op.operands);
    const Axes axes = operands.empty() ? axes_of(op.result()) : operands[0].axes;
    const std::vector<Cell> cells = cells_of(axes);
    const std::vector<Type> all_types = flattened_types(op.results);
    std::vector<Values> results(op.results.size());
    for (size_t number = 0; number < cells.size(); ++number) {
      Op piece{.code = op.code, .attributes = op.attributes, .text = op.text};
      for (const Pieces& operand : operands) piece.operands.push_back(operand.values[number]);
      std::vector<Type> types;
      types.reserve(results.size());
      for (size_t i = 0; i < results.size(); ++i)
        types.push_back(all_types[i * cells.size() + number]);
      fit_to_piece(piece, axes, cells[number]);
      if (op.code == Opcode::Store && number + 1 < cells.size()) piece.text = kContinued;
      const Values made = out.add(std::move(piece), types);
      for (size_t i = 0; i < results.size(); ++i) results[i].push_back(made[i]);
    }
    for (size_t i = 0; i < results.size(); ++i) define(op.results[i], std::move(results[i]));
  }

  void fit_to_piece(Op& op, const Axes& axes, const Cell& cell) {
    if (is_access(op.code)) {
      op.operands[1] = out.binary(Opcode::And, op.operands[1], is_used(out, axes, cell));
    } else if (op.code == Opcode::Assert || op.code == Opcode::Assume) {
      const Value is_padding = out.binary(Opcode::Xor, is_used(out, axes, cell), 1);
      op.operands[0] = out.binary(Opcode::Or, op.operands[0], is_padding);
    } else if (op.code == Opcode::Iota) {
      op.attributes[0] += axes[0][cell[0]].start;
    } else if (op.code == Opcode::Hint) {
      weaken_hint(op, axes, cell);
    }
  }

  /// A piece may start within a run, and nothing was promised of padding.
  static void weaken_hint(Op& hint, const Axes& axes, const Cell& cell) {
    int64_t starts = 0;
    for (size_t axis = 0; axis < axes.size(); ++axis) starts |= axes[axis][cell[axis]].start;
    const bool is_about_starts = hint.attribute<HintKind>(0) == HintKind::MultipleOf;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const int64_t most =
          is_about_starts ? analysis::lowest_bit(starts) : axes[axis][cell[axis]].size;
      int64_t& figure = hint.attributes[axis + 1];
      figure = is_padded(axes, cell) ? 1 : std::min(figure, most);
    }
  }

  void rewrite_view(const Op& op) {
    const Pieces source = pieces_of(op.operands[0]);
    const Axes axes = axes_of(op.result());
    define(op.result(), make_pieces(axes, [&](const Cell& cell) {
             Cell origin(source.axes.size());
             for (size_t axis = 0; axis < origin.size(); ++axis) {
               const size_t from = op.code == Opcode::Permute ? op.attribute<size_t>(axis) : axis;
               origin[from] = length_of(source.axes[from]) == 1 ? 0 : cell[axis];
             }
             const Type type = piece_type(axes, cell, function.scalar(op.result()));
             return out.make(op.code, type, {source.at(origin)}, op.attributes);
           }));
  }

  // ---- Indexing ----

  void rewrite_excerpts(const Op& op) {
    const int axis = op.attribute<int>(0);
    std::vector<Excerpt> excerpts;
    for (const Value part : op.operands)
      excerpts.push_back({.tile = pieces_of(part), .count = function.type(part).dim(axis)});
    if (op.code == Opcode::Slice) {
      excerpts[0].start = op.attribute(1);
      excerpts[0].step = op.attribute(2);
      excerpts[0].count = function.type(op.result()).dim(axis);
    }
    define(op.result(), concatenate(out, excerpts, axis, axes_of(op.result())[axis]));
  }

  Value position(const Op& op) {
    const int64_t length = op.attribute(0);
    const analysis::Range range = ranges_[op.operands[0]];
    Value index = renamed(op.operands[0]);
    if (!range.is_non_negative()) {
      const Value from_end = out.binary(Opcode::Add, index, length);
      index = out.select(out.compare(Predicate::Lt, index, 0), from_end, index);
    }
    if (!range.lies_in({-length, length})) index = out.binary(Opcode::MinU, index, length);
    return out.resize(index, Scalar::I32);
  }

  void rewrite_extract(const Op& op) {
    const int axis = op.attribute<int>(0);
    const int64_t last = function.type(op.operands[0]).dim(axis) - 1;
    Value place = renamed(op.operands[1]);
    if (!ranges_[op.operands[1]].lies_in({0, last})) place = out.binary(Opcode::MinU, place, last);
    define(op.result(), extract(out, pieces_of(op.operands[0]), axis, place));
  }

  // ---- Across elements ----

  void rewrite_combination(const Op& op) {
    const Combination combination{
        op, [&](const Values& arguments) { return inline_region(op.regions[0], arguments); },
        [&](Value old) { return renamed(old); }};
    std::vector<Pieces> results = combine(out, combination, pieces_of(op.operands));
    for (size_t i = 0; i < results.size(); ++i) define(op.results[i], std::move(results[i]));
  }

  /// A loaded tile that needs no zeros put in can go straight to the tensor cores.
  Factor factor(Value old) const {
    const Op* source = definitions[old.id];
    while (source != nullptr &&
           (source->code == Opcode::Permute || source->code == Opcode::FConvert))
      source = definitions[source->operands[0].id];
    const bool is_loaded = source != nullptr && source->code == Opcode::Load;
    return {pieces_of(old),
            is_loaded && analysis::constant_of(function, definitions, source->operands[2]) == 0};
  }

  void rewrite_print(const Op& op) {
    if (op.operands.size() != 1) {
      throw CompileError("a print of several tiles needs dimensions that are powers of two",
                         function.frames(op.location));
    }
    const Type type = function.type(op.operands[0]);
    const auto room = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(type.size())));
    Op print{.code = Opcode::PrintAs,
             .operands =
                 reshape(out, pieces_of(op.operands[0]), {partition_of(type.size(), room)}).values,
             .attributes = inserting(type.shape(), 0, op.attribute(0)),
             .text = op.text};
    out.add(std::move(print), {});
  }

  const Partitions partitions_;
  const analysis::RangeAnalysis ranges_;
  std::map<Value, Values> pieces_;  ///< For each old tile that has a dimension to cut.
};

}  // namespace
}  // namespace legalise

bool needs_legalising(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Op& op) {
    found |= is_legalised_away(op.code) || !legalise::has_only_powers_of_two(function, op);
  });
  return found;
}

void legalise_tiles(Function& function) {
  bool extracts = false;
  walk(function.body, [&](const Op& op) { extracts |= op.code == Opcode::Extract; });
  if (extracts || needs_legalising(function)) legalise::TileLegaliser(function).run();
}

}  // namespace despina::opt
