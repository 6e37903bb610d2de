#include <algorithm>
#include <bit>
#include <utility>

#include "check/interpreter/boxes.h"
#include "check/interpreter/code.h"
#include "despina/ir/builder.h"

namespace despina::check::interpreter {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Region;
using ir::Scalar;
using ir::Type;
using ir::Value;

/// A set of bits of a tile's flat index.
using IndexBits = uint32_t;

/// An operand is stored for at least this many index bits, so that the loops over it are long.
constexpr int kShortestPeriodBits = 9;

/// Where a tile's elements are. Only those that can differ are stored, in order, so broadcasts and
/// reshapes move nothing and arithmetic on a broadcast row costs one row. A tile whose size is no
/// power of two counts as the start of a longer one of one axis, whose rest means nothing.
struct Stored {
  BufferId buffer = 0;
  IndexBits varying = 0;
};

using StoredValues = std::vector<Stored>;

IndexBits bits_below(int bit) {
  return (IndexBits{1} << bit) - 1;
}

IndexBits all_bits(const Type& type) {
  return static_cast<IndexBits>(std::bit_ceil(static_cast<uint64_t>(type.size())) - 1);
}

/// How far a bit of the index steps through the stored elements.
size_t stride_of(Stored tile, int bit) {
  if ((tile.varying >> bit & 1) == 0) return 0;
  return size_t{1} << std::popcount(tile.varying & bits_below(bit));
}

/// Whether the region is plain arithmetic on scalars, which can as well be done on tiles.
bool is_arithmetic(const ir::Function& function, const Region& region) {
  return std::ranges::all_of(region.ops, [&](const Op& op) {
    if (op.code == Opcode::Yield) return true;
    return ir::has(op.code, ir::Elementwise) && !function.type(op.result()).is_tile();
  });
}

class Translator {
 public:
  Translator(const ir::Function& function, bool observed)
      : function_(function), observed_(observed), stored_(function.types.size()) {}

  Code run() {
    for (const Value parameter : function_.body.arguments) stored_[parameter.id] = allocate(0);
    observe(function_.body.arguments);
    translate(function_.body);
    place_buffers(code_, function_.body.arguments.size());
    return std::move(code_);
  }

 private:
  // ---- Buffers and instructions ----

  Stored allocate(IndexBits varying) {
    return {code_.add_buffer(size_t{1} << std::popcount(varying)), varying};
  }

  size_t here() const { return code_.instructions.size(); }

  size_t emit(Instruction instruction) {
    code_.instructions.push_back(std::move(instruction));
    return here() - 1;
  }

  void land(size_t jump) { code_.instructions[jump].target = here(); }

  Stored constant(uint64_t bits, IndexBits varying = 0) {
    const Stored result = allocate(varying);
    const ir::ScalarOp fill{Opcode::Constant, Scalar::I64, Scalar::I64, static_cast<int64_t>(bits)};
    emit({.action = Action::Map, .output = result.buffer, .scalar = fill});
    return result;
  }

  void emit_move(Stored source, Stored result, Movement movement) {
    emit({.action = Action::Move,
          .inputs = {source.buffer},
          .output = result.buffer,
          .movement = std::move(movement)});
  }

  /// `result` varies wherever `source` does.
  void copy(Stored source, Stored result) {
    Movement movement;
    for (IndexBits rest = result.varying; rest != 0; rest &= rest - 1) {
      movement.strides.push_back(stride_of(source, std::countr_zero(rest)));
    }
    emit_move(source, result, std::move(movement));
  }

  Stored copied(Stored source, IndexBits varying) {
    const Stored result = allocate(varying);
    copy(source, result);
    return result;
  }

  Stored expanded(Stored source, IndexBits varying) {
    return source.varying == varying ? source : copied(source, varying);
  }

  Stored whole(Value value) { return expanded(stored_[value.id], all_bits(type(value))); }

  /// Stores enough of `source` that repeating it gives the elements of `space`.
  Stored periodic(Stored source, IndexBits space) {
    int top = std::bit_width(source.varying);
    while (top < Type::kMaxIndexBits &&
           std::popcount(space & bits_below(top)) < kShortestPeriodBits) {
      ++top;
    }
    return expanded(source, space & bits_below(top));
  }

  const Type& type(Value value) const { return function_.type(value); }

  void bind(const ir::Values& values, const StoredValues& places) {
    for (size_t index = 0; index < values.size(); ++index)
      stored_[values[index].id] = places[index];
  }

  StoredValues places(const ir::Values& values) const {
    StoredValues result;
    for (const Value value : values) result.push_back(stored_[value.id]);
    return result;
  }

  void observe(const ir::Values& values) {
    if (!observed_) return;
    for (const Value value : values) {
      emit({.action = Action::Observe, .inputs = {whole(value).buffer}, .observed = value});
    }
  }

  // ---- Operations ----

  void translate(const Region& region) {
    for (const Op& op : region.ops) {
      translate(op);
      observe(op.results);
    }
  }

  void translate(const Op& op) {
    if (ir::has(op.code, ir::Elementwise)) return elementwise(op);
    if (needs_boxes(op)) return by_boxes(op);
    switch (op.code) {
      case Opcode::Yield: return;
      case Opcode::Reshape: return bind(op.results, places(op.operands));
      case Opcode::Broadcast: return broadcast(op);
      case Opcode::Permute: return permute(op);
      case Opcode::Join: return join(op);
      case Opcode::Split: return split(op);
      case Opcode::Reduce: return reduce(op);
      case Opcode::Scan: return scan(op);
      case Opcode::For: return counted_loop(op);
      case Opcode::While: return while_loop(op);
      case Opcode::If: return branch(op);
      case Opcode::InlineAsm:
        throw CompileError("inline PTX runs only on an NVIDIA GPU, not in the interpreter",
                           function_.frames(op.location));
      default: return on_tiles(op);
    }
  }

  void elementwise(const Op& op) {
    IndexBits varying = 0;
    for (const Value operand : op.operands) varying |= stored_[operand.id].varying;
    Instruction instruction{.action = Action::Map, .op = &op};
    for (const Value operand : op.operands) {
      instruction.inputs.push_back(periodic(stored_[operand.id], varying).buffer);
    }
    if (op.code == Opcode::LibCall) {
      instruction.action = Action::Call;
      instruction.library.emplace(function_, op);
    } else {
      instruction.scalar = ir::scalar_op(function_, op);
    }
    stored_[op.result().id] = allocate(varying);
    instruction.output = stored_[op.result().id].buffer;
    emit(std::move(instruction));
  }

  void on_tiles(const Op& op) {
    ensure(ir::info(op.code).level == ir::Level::Tile || ir::info(op.code).level == ir::Level::Both,
           "the interpreter runs Tile IR only");
    const bool is_padded = ir::is_access(op.code);
    const bool accesses = op.code == Opcode::Load || op.code == Opcode::Store;
    Instruction instruction{.action = Action::Tile, .op = &op};
    for (const Value operand : op.operands) {
      const Type& own = type(operand);
      if (!own.is_power_of_two()) {
        // An access finds its mask false past the last element.
        const size_t room = is_padded ? all_bits(own) + 1 : own.size();
        instruction.inputs.push_back(boxes_.resized(whole(operand).buffer, own.size(), room));
      } else if (accesses && !instruction.inputs.empty()) {
        instruction.inputs.push_back(periodic(stored_[operand.id], all_bits(own)).buffer);
      } else {
        instruction.inputs.push_back(whole(operand).buffer);
      }
    }
    if (op.code == Opcode::Hint) bind(op.results, places(op.operands));
    if (op.code == Opcode::Hint || op.results.empty()) {
      emit(std::move(instruction));
      return;
    }
    const Type& result = type(op.result());
    const size_t room = all_bits(result) + 1;
    const BufferId output = code_.add_buffer(is_padded ? room : result.size());
    instruction.output = output;
    emit(std::move(instruction));
    const bool is_short = code_.buffers[output].size != room;
    stored_[op.result().id] = {is_short ? boxes_.resized(output, result.size(), room) : output,
                               all_bits(result)};
  }

  // ---- Tiles of any shape ----

  bool needs_boxes(const Op& op) const {
    if (op.code == Opcode::Slice || op.code == Opcode::Concat) return true;
    if (op.code == Opcode::Broadcast)
      return !type(op.result()).is_power_of_two() && stored_[op.operands[0].id].varying != 0;
    const bool follows_axes =
        op.code == Opcode::Permute || op.code == Opcode::Reduce || op.code == Opcode::Scan;
    return follows_axes && !type(op.operands[0]).is_power_of_two();
  }

  static StoredValues stored(const std::vector<Dense>& tiles) {
    StoredValues places;
    for (const Dense& tile : tiles) places.push_back({tile.buffer, all_bits(tile.type)});
    return places;
  }

  void by_boxes(const Op& op) {
    std::vector<Dense> tiles;
    for (const Value operand : op.operands) tiles.push_back({whole(operand).buffer, type(operand)});
    if (op.regions.empty())
      return bind(op.results, stored({boxes_.moved(op, tiles, type(op.result()))}));
    const auto apply = [&](const std::vector<Dense>& sides) {
      std::vector<Dense> results;
      for (const Stored result : combine(op.regions[0], stored(sides)))
        results.push_back({expanded(result, all_bits(sides[0].type)).buffer, sides[0].type});
      return results;
    };
    bind(op.results, stored(boxes_.combined(op, tiles, apply)));
  }

  // ---- Shapes ----

  void broadcast(const Op& op) {
    const Stored source = stored_[op.operands[0].id];
    const Type& from = type(op.operands[0]);
    IndexBits varying = 0;
    for (int axis = 0; axis < from.rank(); ++axis) {
      const IndexBits own = (source.varying & from.axis_mask(axis)) >> from.axis_shift(axis);
      varying |= own << type(op.result()).axis_shift(axis);
    }
    stored_[op.result().id] = {source.buffer, varying};
  }

  void permute(const Op& op) {
    const Stored source = stored_[op.operands[0].id];
    const Type& from = type(op.operands[0]);
    Movement movement;
    IndexBits varying = 0;
    int result_bit = 0;
    for (int axis = from.rank() - 1; axis >= 0; --axis) {
      const int source_axis = op.attribute<int>(axis);
      for (int bit = 0; bit < from.axis_bits(source_axis); ++bit, ++result_bit) {
        const size_t stride = stride_of(source, from.axis_shift(source_axis) + bit);
        if (stride == 0) continue;
        varying |= IndexBits{1} << result_bit;
        movement.strides.push_back(stride);
      }
    }
    stored_[op.result().id] = allocate(varying);
    emit_move(source, stored_[op.result().id], std::move(movement));
  }

  /// The tile without index bit `removed`. That bit and those of `pinned` read as in `fixed`.
  Stored slice(Stored source, int removed, IndexBits fixed, IndexBits pinned = 0) {
    Movement movement;
    IndexBits varying = 0;
    for (IndexBits rest = source.varying; rest != 0; rest &= rest - 1) {
      const int bit = std::countr_zero(rest);
      if (bit == removed || (pinned >> bit & 1) != 0) {
        if ((fixed >> bit & 1) != 0) movement.first += stride_of(source, bit);
      } else {
        movement.strides.push_back(stride_of(source, bit));
        varying |= IndexBits{1} << (bit > removed ? bit - 1 : bit);
      }
    }
    const Stored result = allocate(varying);
    emit_move(source, result, std::move(movement));
    return result;
  }

  /// The inverse of slicing at `bit`.
  Stored interleaved(Stored low, Stored high, int bit) {
    const IndexBits varying = low.varying | high.varying;
    const IndexBits below = varying & bits_below(bit);
    std::vector<BufferId> halves = {expanded(low, varying).buffer, expanded(high, varying).buffer};
    const Stored result = allocate((varying ^ below) << 1 | IndexBits{1} << bit | below);
    emit({.action = Action::Interleave,
          .inputs = std::move(halves),
          .output = result.buffer,
          .bit = std::popcount(below)});
    return result;
  }

  void join(const Op& op) {
    bind(op.results, {interleaved(stored_[op.operands[0].id], stored_[op.operands[1].id], 0)});
  }

  void split(const Op& op) {
    const Stored source = stored_[op.operands[0].id];
    bind(op.results, {slice(source, 0, 0), slice(source, 0, 1)});
  }

  // ---- Reductions and scans: trees over neighbours, which keep left on the left ----

  void append_slices(StoredValues& slices, const StoredValues& tiles, int removed, IndexBits fixed,
                     IndexBits pinned = 0) {
    for (const Stored tile : tiles) slices.push_back(slice(tile, removed, fixed, pinned));
  }

  void reduce(const Op& op) {
    const Type shape = type(op.operands[0]);
    const int axis = op.attribute<int>(0);
    const int bit = shape.axis_shift(axis);
    StoredValues partial = places(op.operands);
    for (int level = 0; level < shape.axis_bits(axis); ++level) {
      StoredValues pairs;
      append_slices(pairs, partial, bit, 0);
      append_slices(pairs, partial, bit, ~IndexBits{0});
      partial = combine(op.regions[0], pairs);
    }
    bind(op.results, partial);
  }

  /// At each level, the later half of every block takes in the total of its earlier half.
  void scan(const Op& op) {
    const Type shape = type(op.operands[0]);
    const int axis = op.attribute<int>(0);
    const bool reversed = op.attribute<bool>(1);
    const IndexBits earlier = reversed ? ~IndexBits{0} : 0;
    StoredValues partial = places(op.operands);
    for (int level = 0; level < shape.axis_bits(axis); ++level) {
      const int bit = shape.axis_shift(axis) + level;
      const IndexBits within = shape.axis_mask(axis) & bits_below(bit);
      StoredValues kept;
      StoredValues pairs;
      append_slices(kept, partial, bit, earlier);
      append_slices(pairs, partial, bit, earlier ^ within, within);
      append_slices(pairs, partial, bit, ~earlier);
      const StoredValues updated = combine(op.regions[0], pairs);
      for (size_t index = 0; index < partial.size(); ++index) {
        partial[index] = reversed ? interleaved(updated[index], kept[index], bit)
                                  : interleaved(kept[index], updated[index], bit);
      }
    }
    bind(op.results, partial);
  }

  /// Applies a region over scalars to whole tiles.
  StoredValues combine(const Region& region, const StoredValues& arguments) {
    const bool was_observed = std::exchange(observed_, false);
    StoredValues results;
    if (is_arithmetic(function_, region)) {
      bind(region.arguments, arguments);
      translate(region);
      results = places(region.yielded());
    } else {
      results = combine_one_by_one(region, arguments);
    }
    observed_ = was_observed;
    return results;
  }

  StoredValues combine_one_by_one(const Region& region, StoredValues arguments) {
    IndexBits varying = 0;
    for (const Stored argument : arguments) varying |= argument.varying;
    for (Stored& argument : arguments) argument = expanded(argument, varying);
    StoredValues results(region.yielded().size());
    for (Stored& result : results) result = constant(0, varying);

    const BufferId index = constant(0).buffer;
    const BufferId count = constant(uint64_t{1} << std::popcount(varying)).buffer;
    const BufferId step = constant(1).buffer;
    const size_t top = here();
    for (size_t each = 0; each < arguments.size(); ++each) {
      const Stored element = stored_[region.arguments[each].id] = allocate(0);
      emit({Action::Extract, nullptr, {arguments[each].buffer, index}, element.buffer});
    }
    translate(region);
    for (size_t each = 0; each < results.size(); ++each) {
      const Stored element = stored_[region.yielded()[each].id];
      emit({Action::Insert, nullptr, {element.buffer, index}, results[each].buffer});
    }
    emit({.action = Action::RepeatLoop,
          .inputs = {index, count, step},
          .scalar = {Opcode::Add, Scalar::I64, Scalar::I64},
          .target = top});
    return results;
  }

  // ---- Control ----

  StoredValues carried_from(std::span<const Value> initial) {
    StoredValues carried;
    for (const Value value : initial) {
      carried.push_back(copied(stored_[value.id], all_bits(type(value))));
    }
    return carried;
  }

  /// All at once: one carried value may be another's next.
  void carry(StoredValues next, const StoredValues& carried) {
    for (size_t index = 0; index < next.size(); ++index) {
      const bool overwritten =
          std::ranges::count(carried, next[index].buffer, &Stored::buffer) != 0;
      if (overwritten) next[index] = copied(next[index], next[index].varying);
    }
    for (size_t index = 0; index < next.size(); ++index) copy(next[index], carried[index]);
  }

  void enter(const Region& region, const StoredValues& arguments) {
    bind(region.arguments, arguments);
    observe(region.arguments);
    translate(region);
  }

  void counted_loop(const Op& op) {
    const StoredValues carried = carried_from(std::span(op.operands).subspan(3));
    const StoredValues bounds = places(op.operands);
    StoredValues arguments = {copied(bounds[0], 0)};
    arguments.insert(arguments.end(), carried.begin(), carried.end());

    const Scalar scalar = function_.scalar(op.operands[0]);
    Instruction control{.action = Action::EnterLoop,
                        .op = &op,
                        .inputs = {arguments[0].buffer, bounds[1].buffer, bounds[2].buffer},
                        .scalar = {Opcode::Add, scalar, scalar, op.attribute(ir::kLoopCountsDown)}};
    const size_t entry = emit(control);
    enter(op.regions[0], arguments);
    carry(places(op.regions[0].yielded()), carried);
    control.action = Action::RepeatLoop;
    control.target = entry + 1;
    emit(std::move(control));
    land(entry);
    bind(op.results, carried);
  }

  void while_loop(const Op& op) {
    const StoredValues carried = carried_from(op.operands);
    // Two loops never share a first instruction, since this one comes between them.
    const Stored note = constant(0);
    const size_t top = emit({.action = Action::BeginRound, .output = note.buffer});
    enter(op.regions[0], carried);
    const size_t exit =
        emit({Action::JumpUnless, &op, {stored_[op.regions[0].yielded()[0].id].buffer}});
    enter(op.regions[1], carried);

    StoredValues next;
    Instruction end{Action::EndRound, &op, {note.buffer}};
    for (const Value value : op.regions[1].yielded()) {
      end.inputs.push_back(carried[next.size()].buffer);
      end.inputs.push_back(next.emplace_back(whole(value)).buffer);
    }
    emit(std::move(end));
    carry(next, carried);
    emit({.action = Action::Jump, .target = top});
    land(exit);
    bind(op.results, carried);
  }

  void branch(const Op& op) {
    StoredValues results;
    for (const Value result : op.results) results.push_back(allocate(all_bits(type(result))));
    const size_t to_else = emit({Action::JumpUnless, &op, {stored_[op.operands[0].id].buffer}});
    translate(op.regions[0]);
    carry(places(op.regions[0].yielded()), results);
    const size_t to_end = emit({Action::Jump});
    land(to_else);
    translate(op.regions[1]);
    carry(places(op.regions[1].yielded()), results);
    land(to_end);
    bind(op.results, results);
  }

  const ir::Function& function_;
  bool observed_;
  std::vector<Stored> stored_;
  Code code_;
  BoxWriter boxes_{code_};
};

}  // namespace

Code translate(const ir::Function& function, bool observed) {
  return Translator(function, observed).run();
}

}  // namespace despina::check::interpreter
