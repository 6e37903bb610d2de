#include "opt/legalise/rearrange.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "opt/legalise/formulas.h"

namespace despina::opt::legalise {

using namespace ir;

namespace {

/// Past so many aligned blocks, a run is gathered instead.
constexpr int64_t kMostBlocksOfRun = 4;
/// Rows this long fill a program's threads, so a few of them lie in different registers.
constexpr int64_t kLongRow = 512;
constexpr int64_t kMostLongRows = 16;

/// Along an axis, place `to + i` of a piece takes place `from + i * step` of `source`.
struct Run {
  Value source;
  int64_t from = 0;
  int64_t step = 1;
  int64_t to = 0;
  int64_t count = 1;
};

/// The product of the dimensions before `axis`.
int64_t outer_size(const Type& type, int axis) {
  return type.size() / type.stride(axis - 1);
}

/// Builds one piece, whose length along the axis is `size`, from runs of others.
class Assembler {
 public:
  Assembler(Folder& out, int axis, int64_t size) : out_(out), axis_(axis), size_(size) {}

  /// Runs come in the order of their places in the piece.
  void add(Run run) {
    const Sampling sampling{size_, run.from - run.to * run.step, run.step};
    const bool is_whole = length(run.source) == size_ && sampling.first == 0 && run.step == 1;
    const Value same = is_whole ? run.source : resample(out_, run.source, axis_, sampling);
    if (same) return put(run.to, same);
    if (run.count == 1) run.step = 1;
    for (; run.step > 0 && run.step % 2 == 0; run.step /= 2, run.from /= 2)
      run.source = half(run.source, 1, run.from % 2 != 0);
    if (run.step == 1 && add_blocks(run)) return;
    const bool has_long_rows = out_.type(run.source).stride(axis_) >= kLongRow;
    if (run.count > (has_long_rows ? kMostLongRows : 2)) return add_by_gather(run);
    for (int64_t i = 0; i < run.count; ++i)
      put(run.to + i, repeated(block_of(run.source, 1, run.from + i * run.step)));
  }

  Value piece() const { return piece_; }

 private:
  void add_by_gather(const Run& run) {
    const Value places = out_.binary(Opcode::Mul, counting(out_, -run.to, size_), run.step);
    const Type type = out_.type(run.source).with_dim(axis_, size_);
    const Value indices =
        spread_along(out_, out_.binary(Opcode::Add, places, run.from), axis_, type);
    put(run.to, out_.make(Opcode::Gather, type, {run.source, indices}, {axis_}));
  }

  int64_t length(Value tile) const { return out_.type(tile).dim(axis_); }

  void put(int64_t from_place, Value tile) {
    piece_ = piece_ ? out_.select(is_before(out_, from_place, axis_, out_.type(tile)), piece_, tile)
                    : tile;
  }

  /// A block that is aligned in both tiles lands in its place if it is repeated all along the axis.
  bool add_blocks(const Run& run) {
    const int64_t shift = run.from - run.to;
    const int64_t sizes = shift | size_ | length(run.source);
    const int64_t block = sizes & -sizes;
    const int64_t first = run.from / block;
    const int64_t last = (run.from + run.count - 1) / block;
    if (last - first >= kMostBlocksOfRun) return false;
    for (int64_t number = first; number <= last; ++number)
      put(std::max(number * block - shift, run.to), repeated(block_of(run.source, block, number)));
    return true;
  }

  Value block_of(Value tile, int64_t size, int64_t number) {
    const Type type = out_.type(tile);
    if (size == 1 && length(tile) > 2) {
      const Value rest =
          out_.make(Opcode::Extract, type.without_axis(axis_), {tile, out_.i32(number)}, {axis_});
      return reshaped(out_, rest, type.with_dim(axis_, 1));
    }
    for (int64_t bit = length(tile) / 2; bit >= size; bit /= 2)
      tile = half(tile, bit, (number * size & bit) != 0);
    return tile;
  }

  /// The places in which `bit` is set, or those in which it is clear.
  Value half(Value tile, int64_t bit, bool is_set) {
    const Type type = out_.type(tile);
    const int64_t below = bit * type.stride(axis_);
    const int64_t above = type.size() / below / 2;
    const Value apart = reshaped(out_, tile, Type(type.scalar(), {above, 2, below}));
    const Value pairs =
        out_.make(Opcode::Permute, Type(type.scalar(), {above, below, 2}), {apart}, {0, 2, 1});
    const Type each(type.scalar(), {above, below});
    const Values halves =
        out_.add({.code = Opcode::Split, .operands = {pairs}}, std::array{each, each});
    return reshaped(out_, halves[is_set ? 1 : 0], type.with_dim(axis_, length(tile) / 2));
  }

  Value repeated(Value block) {
    const Type type = out_.type(block);
    if (length(block) == size_ || length(block) == 1)
      return out_.broadcast(block, type.with_dim(axis_, size_));
    const Type once(type.scalar(), {outer_size(type, axis_), 1, type.stride(axis_ - 1)});
    const Value copies =
        out_.broadcast(reshaped(out_, block, once), once.with_dim(1, size_ / length(block)));
    return reshaped(out_, copies, type.with_dim(axis_, size_));
  }

  Folder& out_;
  const int axis_;
  const int64_t size_;
  Value piece_;
};

size_t segment_at(const Partition& partition, int64_t place) {
  const auto holds = [&](const Segment& segment) { return place < segment.end(); };
  return std::ranges::find_if(partition, holds) - partition.begin();
}

/// For axes that give each piece the same elements.
Pieces relabelled(Folder& out, const Pieces& tile, Axes axes) {
  size_t next = 0;
  return make_pieces(axes, [&](const Cell& cell) {
    return reshaped(out, tile.values[next++], piece_type(axes, cell, Scalar::I32));
  });
}

/// Changes the axes from `first` on that hold the same elements as the `wanted` ones.
class Regrouper {
 public:
  Regrouper(Folder& out, const Pieces& tile, int first, int count, const Axes& wanted)
      : out_(out),
        tile_(tile),
        first_(first),
        given_(tile.axes.begin() + first, tile.axes.begin() + first + count),
        wanted_(wanted) {}

  Pieces run() {
    if (given_ == wanted_) return tile_;
    if (!keeps_runs(given_) || !keeps_runs(wanted_)) {
      return make_pieces(replaced(tile_.axes, given_.size(), wanted_),
                         [&](const Cell& cell) { return gathered(cell); });
    }
    const Partition flat = merged(given_);
    const Excerpt all{relabelled(out_, tile_, replaced(tile_.axes, given_.size(), {flat})), 0, 1,
                      length_of(flat)};
    return relabelled(out_, concatenate(out_, {&all, 1}, first_, merged(wanted_)),
                      replaced(tile_.axes, given_.size(), wanted_));
  }

 private:
  /// Whether each piece is one run in row-major order.
  static bool keeps_runs(const Axes& axes) {
    return std::all_of(axes.begin() + 1, axes.end(), [](const Partition& partition) {
      return partition.size() == 1 && !partition[0].is_padded();
    });
  }

  static int64_t stride_of(const Axes& axes, size_t axis) {
    int64_t stride = 1;
    while (++axis < axes.size()) stride *= length_of(axes[axis]);
    return stride;
  }

  static Partition merged(const Axes& axes) {
    const int64_t inner = stride_of(axes, 0);
    Partition partition = axes[0];
    for (Segment& each : partition)
      each = {each.start * inner, each.size * inner, each.used * inner};
    return partition;
  }

  /// The first and the last place of a piece's elements in row-major order.
  static std::pair<int64_t, int64_t> reach_of(const Axes& axes, const Cell& cell) {
    std::pair<int64_t, int64_t> reach;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      reach.first += axes[axis][cell[axis]].start * stride_of(axes, axis);
      reach.second += (axes[axis][cell[axis]].end() - 1) * stride_of(axes, axis);
    }
    return reach;
  }

  template <typename T>
  std::vector<T> replaced(std::vector<T> list, size_t count, const std::vector<T>& items) const {
    const auto start = list.begin() + first_;
    list.insert(list.erase(start, start + static_cast<ptrdiff_t>(count)), items.begin(),
                items.end());
    return list;
  }

  /// The place in row-major order of each element of a wanted piece, as a vector.
  Value places_of(const Cell& own) {
    const Type type = piece_type(wanted_, own, Scalar::I32);
    Value places = out_.constant(type, 0);
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Value along = counting(out_, wanted_[axis][own[axis]].start, type.dim(axis));
      const Value scaled = out_.binary(Opcode::Mul, along, stride_of(wanted_, axis));
      places = out_.binary(Opcode::Add, places, spread_along(out_, scaled, axis, type));
    }
    return reshaped(out_, places, Type(Scalar::I32, {type.size()}));
  }

  /// For each place, where it lies in a given piece, and whether it does.
  std::pair<Value, Value> locate(Value places, const Cell& other) {
    Value index = out_.constant(out_.type(places), 0);
    Value is_inside = out_.constant(out_.type(places).with(Scalar::I1), 1);
    for (size_t axis = 0; axis < given_.size(); ++axis) {
      const Segment& segment = given_[axis][other[axis]];
      const Value rows = out_.binary(Opcode::DivU, places, stride_of(given_, axis));
      const Value along = out_.binary(Opcode::RemU, rows, length_of(given_[axis]));
      const Value own = out_.binary(Opcode::Sub, along, segment.start);
      index = out_.binary(Opcode::Add, out_.binary(Opcode::Mul, index, segment.size), own);
      is_inside =
          out_.binary(Opcode::And, is_inside, out_.compare(Predicate::LtU, own, segment.used));
    }
    return {index, is_inside};
  }

  Value gathered(const Cell& cell) {
    const Cell own(cell.begin() + first_, cell.begin() + first_ + std::ssize(wanted_));
    const Value places = places_of(own);
    const auto [lowest, highest] = reach_of(wanted_, own);
    Value piece;
    for (const Cell& other : cells_of(given_)) {
      const auto [low, high] = reach_of(given_, other);
      if (high < lowest || low > highest) continue;
      const Value source = tile_.at(replaced(cell, wanted_.size(), other));
      const Type type = out_.type(source);
      const int64_t outer = outer_size(type, first_);
      const int64_t length = piece_type(given_, other, type.scalar()).size();
      const Type table(type.scalar(), {outer, length, type.size() / outer / length});
      const Type result = table.with_dim(1, out_.type(places).size());
      const auto [index, is_inside] = locate(places, other);
      const Value found =
          out_.make(Opcode::Gather, result,
                    {reshaped(out_, source, table), spread_along(out_, index, 1, result)}, {1});
      piece = piece ? out_.select(spread_along(out_, is_inside, 1, result), found, piece) : found;
    }
    return reshaped(out_, piece,
                    piece_type(replaced(tile_.axes, given_.size(), wanted_), cell, Scalar::I32));
  }

  Folder& out_;
  const Pieces& tile_;
  const int first_;
  const Axes given_;
  const Axes& wanted_;
};

Axes without_ones(Axes axes) {
  std::erase_if(axes, [](const Partition& partition) { return length_of(partition) == 1; });
  return axes;
}

Value extract_from(Folder& out, Value piece, int axis, Value place) {
  const Type rest = out.type(piece).without_axis(axis);
  if (const auto known = out.constant_of(place)) {
    Assembler one(out, axis, 1);
    one.add({.source = piece, .from = *known});
    return reshaped(out, one.piece(), rest);
  }
  if (out.type(piece).dim(axis) == 1) return reshaped(out, piece, rest);
  if (const Value computed = resample(out, piece, axis, {.offset = place}))
    return reshaped(out, computed, rest);
  return out.make(Opcode::Extract, rest, {piece, place}, {axis});
}

}  // namespace

Pieces concatenate(Folder& out, std::span<const Excerpt> excerpts, int axis,
                   const Partition& partition) {
  return make_pieces(replacing(excerpts[0].tile.axes, axis, partition), [&](const Cell& cell) {
    const Segment& own = partition[cell[axis]];
    Assembler assembler(out, axis, own.size);
    int64_t passed = 0;
    for (const auto& [tile, start, step, count] : excerpts) {
      const int64_t end = std::min(passed + count, own.end());
      for (int64_t to = std::max(passed, own.start); to < end;) {
        const int64_t from = start + (to - passed) * step;
        const size_t number = segment_at(tile.axes[axis], from);
        const Segment& source = tile.axes[axis][number];
        const int64_t furthest = step > 0 ? source.end() - 1 : source.start;
        const int64_t taken = std::min((furthest - from) / step + 1, end - to);
        assembler.add({tile.at(replacing(cell, axis, number)), from - source.start, step,
                       to - own.start, taken});
        to += taken;
      }
      passed += count;
    }
    return assembler.piece();
  });
}

Pieces reshape(Folder& out, const Pieces& tile, const Axes& axes) {
  Pieces result = relabelled(out, tile, without_ones(tile.axes));
  const Axes wanted = without_ones(axes);
  for (int first = 0; first < std::ssize(wanted);) {
    int given_end = first + 1;
    int wanted_end = first + 1;
    int64_t given_size = length_of(result.axes[first]);
    for (int64_t size = length_of(wanted[first]); size != given_size;) {
      if (given_size < size) {
        given_size *= length_of(result.axes[given_end++]);
      } else {
        size *= length_of(wanted[wanted_end++]);
      }
    }
    const Axes group(wanted.begin() + first, wanted.begin() + wanted_end);
    result = Regrouper(out, result, first, given_end - first, group).run();
    first = wanted_end;
  }
  return relabelled(out, result, axes);
}

Pieces extract(Folder& out, const Pieces& tile, int axis, Value place) {
  const Partition& partition = tile.axes[axis];
  const auto known = out.constant_of(place);
  return make_pieces(erasing(tile.axes, axis), [&](const Cell& cell) {
    Value found;
    for (size_t number = 0; number < partition.size(); ++number) {
      if (known && segment_at(partition, *known) != number) continue;
      const int64_t start = partition[number].start;
      const Value own = extract_from(out, tile.at(inserting(cell, axis, number)), axis,
                                     out.binary(Opcode::Sub, place, start));
      const Value is_reached =
          out.broadcast(out.compare(Predicate::Ge, place, start), out.type(own));
      found = found ? out.select(is_reached, own, found) : own;
    }
    return found;
  });
}

Pieces gather(Folder& out, const Pieces& source, const Pieces& indices, int axis) {
  const Partition& partition = source.axes[axis];
  return make_pieces(indices.axes, [&](const Cell& cell) {
    const Value places = out.resize(indices.at(cell), Scalar::I32);
    Value found;
    for (size_t number = 0; number < partition.size(); ++number) {
      // Gather wraps an index around the piece, which starts at a multiple of its length.
      const Value piece = source.at(replacing(cell, axis, number));
      const Value own = out.make(Opcode::Gather, out.type(places).with(out.scalar(piece)),
                                 {piece, places}, {axis});
      found = found ? out.select(out.compare(Predicate::Ge, places, partition[number].start), own,
                                 found)
                    : own;
    }
    return found;
  });
}

}  // namespace despina::opt::legalise
