#include "opt/legalise/combine.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "ir/continued.h"
#include "ir/evaluate.h"

namespace despina::opt::legalise {

using namespace ir;

namespace {

/// The bits that leave the other operand as it is, if the region is one operation that has such.
std::optional<int64_t> identity_of(const Function& function, const Region& region) {
  const Op& only = region.ops[0];
  if (region.ops.size() != 2 || region.arguments.size() != 2 || region.yielded() != only.results ||
      !std::ranges::is_permutation(only.operands, region.arguments)) {
    return std::nullopt;
  }
  using Limits = std::numeric_limits<double>;
  const Scalar scalar = function.scalar(only.result());
  const auto number = [&](double value) { return static_cast<int64_t>(float_bits(value, scalar)); };
  const uint64_t sign = uint64_t{1} << (bit_width(scalar) - 1);
  switch (only.code) {
    case Opcode::Add:
    case Opcode::Or:
    case Opcode::Xor:
    case Opcode::MaxU: return 0;
    case Opcode::Mul: return 1;
    case Opcode::And:
    case Opcode::MinU: return -1;
    case Opcode::MinS: return static_cast<int64_t>(sign - 1);
    case Opcode::MaxS:
    case Opcode::FAdd: return static_cast<int64_t>(sign);
    case Opcode::FMul: return number(1);
    case Opcode::FMin:
    case Opcode::FMax: return number(Limits::quiet_NaN());
    case Opcode::FMinNan: return number(Limits::infinity());
    case Opcode::FMaxNan: return number(-Limits::infinity());
    default: return std::nullopt;
  }
}

Values joined(Values left, const Values& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

/// Reduces or scans each piece alone, and then combines what those give. Pieces have layouts of
/// their own, so combining them first would move more than it saved.
class PieceCombiner {
 public:
  PieceCombiner(Folder& out, const Combination& combination, const std::vector<Pieces>& tiles)
      : out_(out),
        combination_(combination),
        op_(combination.op),
        region_(op_.regions[0]),
        tiles_(tiles),
        axis_(op_.attribute<int>(0)),
        partition_(tiles[0].axes[axis_]) {}

  std::vector<Pieces> run() {
    const Axes others = erasing(tiles_[0].axes, axis_);
    for (const Cell& line : cells_of(others)) op_.code == Opcode::Scan ? scan(line) : reduce(line);
    std::vector<Pieces> results;
    for (size_t i = 0; i < tiles_.size(); ++i) {
      results.push_back(make_pieces(op_.code == Opcode::Scan ? tiles_[0].axes : others,
                                    [&](const Cell& cell) { return results_.at(cell)[i]; }));
    }
    return results;
  }

 private:
  using Step = std::function<Values(const Values&)>;

  void reduce(const Cell& line) {
    Values total = alone(inserting(line, axis_, size_t{0}));
    for (size_t number = 1; number < partition_.size(); ++number)
      total = combined(total, alone(inserting(line, axis_, number)));
    results_[line] = total;
  }

  void scan(const Cell& line) {
    const bool reversed = op_.attribute<bool>(1);
    Values before;
    for (size_t step = 0; step < partition_.size(); ++step) {
      const Cell cell = inserting(line, axis_, reversed ? partition_.size() - 1 - step : step);
      Values running = alone(cell);
      const Type like = out_.type(running[0]);
      for (Value& total : before) total = spread_across(out_, total, axis_, like);
      if (!before.empty()) running = combined(before, running);
      results_[cell] = running;
      before.clear();
      const Value last = out_.i32(reversed ? 0 : like.dim(axis_) - 1);
      for (const Value tile : running) {
        const Type rest = out_.type(tile).without_axis(axis_);
        before.push_back(out_.make(Opcode::Extract, rest, {tile, last}, {axis_}));
      }
    }
  }

  Values alone(const Cell& cell) {
    Values pieces;
    for (const Pieces& tile : tiles_) pieces.push_back(tile.at(cell));
    const Segment& segment = partition_[cell[axis_]];
    const bool padding_comes_last = op_.code == Opcode::Scan && !op_.attribute<bool>(1);
    if (!segment.is_padded() || padding_comes_last)
      return emit(op_.code, op_.attributes, pieces, combination_.apply);
    const Type type = out_.type(pieces[0]);
    const Value is_real = is_before(out_, segment.used, axis_, type);
    if (const auto identity = identity_of(out_.function(), region_)) {
      pieces[0] = out_.select(is_real, pieces[0], out_.constant(type, *identity));
      return emit(op_.code, op_.attributes, pieces, combination_.apply);
    }
    pieces.push_back(is_real);
    Values results = emit(op_.code, op_.attributes, pieces,
                          [&](const Values& both) { return skipping_padding(both); });
    results.pop_back();
    return results;
  }

  /// Each side ends in whether it holds anything.
  Values skipping_padding(const Values& both) {
    const auto middle = both.begin() + std::ssize(both) / 2;
    const Values left(both.begin(), middle - 1);
    const Values right(middle, both.end() - 1);
    const Value has_left = *(middle - 1);
    const Value has_right = both.back();
    Values results = combination_.apply(joined(left, right));
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = out_.select(has_left, out_.select(has_right, results[i], left[i]), right[i]);
    results.push_back(out_.binary(Opcode::Or, has_left, has_right));
    return results;
  }

  Values emit(Opcode code, const Attributes& attributes, const Values& tiles, const Step& step) {
    Op op{.code = code, .operands = tiles, .attributes = attributes};
    std::vector<Type> scalars;
    for (const Value tile : joined(tiles, tiles)) scalars.emplace_back(out_.scalar(tile));
    op.regions.push_back(
        out_.close_region(step(out_.open_region(Folder::RegionKind::Loop, scalars))));
    std::vector<Type> types = out_.types_of(tiles);
    if (code == Opcode::Reduce) {
      for (Type& type : types) type = type.without_axis(op.attribute<int>(0));
    }
    out_.set_location(op_.location);
    return out_.add(std::move(op), types);
  }

  /// Applies the region to each element.
  Values combined(const Values& left, const Values& right) {
    const Type like = out_.type(left[0]);
    if (!like.is_tile()) return combination_.apply(joined(left, right));
    const bool is_arithmetic = std::ranges::all_of(region_.ops, [&](const Op& op) {
      return op.code == Opcode::Yield ||
             (has(op.code, Elementwise) && !out_.type(op.result()).is_tile());
    });
    if (is_arithmetic) return widened(joined(left, right), like);

    // Any region can scan pairs.
    const std::vector<int64_t> shape = inserting(like.shape(), like.rank(), int64_t{2});
    Values pairs;
    for (size_t i = 0; i < left.size(); ++i)
      pairs.push_back(
          out_.make(Opcode::Join, Type(out_.scalar(left[i]), shape), {left[i], right[i]}));
    Values results = emit(Opcode::Scan, {like.rank(), 0}, pairs, combination_.apply);
    for (Value& result : results) {
      const Type half = like.with(out_.scalar(result));
      result = out_.add({.code = Opcode::Split, .operands = {result}}, std::array{half, half})[1];
    }
    return results;
  }

  Values widened(const Values& arguments, const Type& like) {
    std::map<Value, Value> tiles;
    for (size_t i = 0; i < arguments.size(); ++i) tiles[region_.arguments[i]] = arguments[i];
    const auto tiles_for = [&](Values values) {
      for (Value& value : values)
        value = tiles.contains(value) ? tiles[value]
                                      : out_.broadcast(combination_.renamed(value), like);
      return values;
    };
    for (const Op& op : region_.ops) {
      if (op.code == Opcode::Yield) break;
      Op wide{.code = op.code,
              .operands = tiles_for(op.operands),
              .attributes = op.attributes,
              .text = op.text};
      tiles[op.result()] =
          out_.add(std::move(wide), std::array{like.with(out_.scalar(op.result()))})[0];
    }
    return tiles_for(region_.yielded());
  }

  Folder& out_;
  const Combination& combination_;
  const Op& op_;
  const Region& region_;
  const std::vector<Pieces>& tiles_;
  const int axis_;
  const Partition& partition_;
  std::map<Cell, Values> results_;
};

/// Padding along K must be zero on both sides, since it may hold a NaN.
Value factor_at(Folder& out, const Factor& factor, const Cell& cell, int k_axis) {
  const Value piece = factor.tile.at(cell);
  const Segment& depth = factor.tile.axes[k_axis][cell[k_axis]];
  if (!depth.is_padded() || factor.is_padded_with_zeros) return piece;
  const Type type = out.type(piece);
  return out.select(is_before(out, depth.used, k_axis, type), piece, out.constant(type, 0));
}

Value converted(Folder& out, Value tile, Scalar to) {
  if (out.scalar(tile) == to) return tile;
  return out.make(Opcode::FConvert, out.type(tile).with(to), {tile},
                  {attribute(Rounding::NearestEven)});
}

}  // namespace

std::vector<Pieces> combine(Folder& out, const Combination& combination,
                            const std::vector<Pieces>& tiles) {
  return PieceCombiner(out, combination, tiles).run();
}

Pieces multiply(Folder& out, const Op& dot, const Factor& a, const Factor& b, const Pieces& c) {
  const int columns = static_cast<int>(c.axes.size()) - 1;
  const int rows = columns - 1;
  const Partition& depths = a.tile.axes[columns];
  const Scalar scalar = out.scalar(c.values[0]);
  // A narrow sum is rounded once, at the end.
  const bool widens = depths.size() > 1 && is_float(scalar) && bit_width(scalar) < 32;
  size_t remaining = c.values.size() * depths.size();
  return make_pieces(c.axes, [&](const Cell& cell) {
    Value sums = converted(out, c.at(cell), widens ? Scalar::F32 : scalar);
    for (size_t k = 0; k < depths.size(); ++k) {
      const Values operands = {factor_at(out, a, replacing(cell, columns, k), columns),
                               factor_at(out, b, replacing(cell, rows, k), rows), sums};
      const int64_t coarse_limit = std::min(dot.attribute(1), depths[k].size);
      Op piece{.code = Opcode::Dot,
               .operands = operands,
               .attributes = {dot.attribute(0), coarse_limit}};
      if (--remaining != 0) piece.text = kContinued;
      sums = out.add(std::move(piece), std::array{out.type(sums)})[0];
    }
    return converted(out, sums, scalar);
  });
}

Pieces histogram(Folder& out, const Pieces& values, const Pieces& mask, const Axes& bins) {
  return make_pieces(bins, [&](const Cell& own) {
    const Type type = piece_type(bins, own, Scalar::I32);
    Value counts = out.constant(type, 0);
    for (const Cell& cell : cells_of(values.axes)) {
      const Values operands = {
          out.binary(Opcode::Sub, values.at(cell), bins[0][own[0]].start),
          out.binary(Opcode::And, mask.at(cell), is_used(out, values.axes, cell))};
      counts = out.binary(Opcode::Add, counts, out.make(Opcode::Histogram, type, operands));
    }
    return counts;
  });
}

}  // namespace despina::opt::legalise
