#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "despina/error.h"
#include "despina/ir/layout.h"
#include "despina/ir/ops.h"
#include "despina/ir/tensor_map.h"
#include "despina/ir/type.h"

namespace despina::ir {

/// An SSA value: an index into its function's table of types.
struct Value {
  static constexpr uint32_t kNone = UINT32_MAX;

  uint32_t id = kNone;

  explicit operator bool() const { return id != kNone; }
  friend auto operator<=>(Value, Value) = default;
};

using Values = std::vector<Value>;
using Attributes = std::vector<int64_t>;

/// An index into a function's table of source positions; 0 is unknown.
enum class Location : uint32_t { Unknown = 0 };

struct Op;

/// A list of operations that ends in Yield. It sees the values of the regions around it.
struct Region {
  Values arguments;
  std::vector<Op> ops;

  const Values& yielded() const;
  Values& yielded();
};

struct Op {
  Opcode code;
  Location location = Location::Unknown;
  Values operands;
  Values results;
  Attributes attributes;
  std::string text;
  std::vector<Region> regions;

  Value result() const { return results.front(); }

  template <typename T = int64_t>
  T attribute(size_t index) const {
    return static_cast<T>(attributes[index]);
  }
};

inline const Values& Region::yielded() const {
  return ops.back().operands;
}

inline Values& Region::yielded() {
  return ops.back().operands;
}

/// What is known of one argument of the function's body, which is always a scalar.
/// Offsets up to this size either way fit in 32 bits, with some values to spare.
constexpr int64_t kNearBytes = (int64_t{1} << 31) - (1 << 18);

struct Parameter {
  std::string name;
  int divisibility = 1;  ///< A power of two that divides the integer, or the address in bytes.
  bool non_negative = false;
  /// No byte is reached both through this pointer and through another parameter, unless both only
  /// read it.
  bool is_apart = false;
  /// Every load and store through this pointer stays within `kNearBytes` of it.
  bool is_near = false;
};

struct SourcePosition {
  uint32_t file = 0;      ///< Into Function::names.
  uint32_t function = 0;  ///< Into Function::names.
  int line = 0;
  int column = 0;
  Location caller = Location::Unknown;  ///< The call that this position was inlined into.
};

struct SharedBuffer {
  std::string purpose;  ///< For the user, such as "3 stages of a 128x64 f16 tile".
  Location location = Location::Unknown;
  int bytes = 0;
  int alignment = 16;
  int offset = 0;         ///< Buffers that are never live together may overlap.
  bool is_piped = false;  ///< A pipe orders its accesses, so they need no further barrier.
};

/// One kernel, with every call inlined.
struct Function {
  std::string name;
  std::vector<Parameter> parameters;
  Region body;
  std::vector<Type> types;
  std::vector<std::string> names;
  std::vector<SourcePosition> positions{SourcePosition{}};

  /// In Scheduled IR: the threads that share each tile, and the layouts that types name.
  Block block;
  std::vector<Layout> layouts;
  /// So many programs must fit on a multiprocessor, because they may wait for each other.
  int least_occupancy = 1;
  /// If not zero, a change of layout goes in rounds that take at most so many bytes, where it can.
  int round_bytes = 0;
  /// If not zero, grids at least this long along axis 0 are yet to be rasterised in groups.
  int raster_width = 0;

  /// The blocks in a cluster. Together they are one program, unless it `joins_programs`: then each
  /// is a program, and a launch forms the largest clusters up to this size that divide axis 0.
  int cluster = 1;
  bool joins_programs = false;
  /// Blocks whose ranks differ in the lowest bit multiply together, as tcgen05's cta_group::2.
  bool has_pairs = false;

  /// Threads in one program; zero before Thread IR.
  int threads = 0;
  std::vector<SharedBuffer> buffers;
  /// A launch passes each as 128 more bytes, after the parameters.
  std::vector<TensorMap> tensor_maps;
  /// The parameter after the kernel's own, if a launch passes one: an i64 with the address of some
  /// readable bytes, from which tensor maps count. Otherwise negative.
  int anchor = -1;
  /// Its last three parameters are the grid, whose work it shares among any number of programs
  /// along axis 0. A launch passes them, and starts as many programs as fit at once.
  bool is_persistent = false;
  /// Each program does half of the work, so a launch starts twice as many along axis 0.
  bool is_split = false;
  /// The last so many of `threads` are producer warps, and no Barrier waits for them.
  int producer_threads = 0;
  /// If not zero, the most that each thread has until it runs SetRegisters.
  int registers = 0;

  const Type& type(Value value) const { return types[value.id]; }
  Scalar scalar(Value value) const { return types[value.id].scalar(); }

  Level level() const;
  /// That of a scalar, for a value with none.
  Layout layout(Value value) const;

  /// Invalidates references to types.
  Value new_value(Type type);
  Value add_parameter(Parameter parameter, Scalar scalar);
  Location add_location(const SourceFrame& frame, Location caller = Location::Unknown);

  /// The chain of calls that leads to `location`, innermost first.
  std::vector<SourceFrame> frames(Location location) const;
  int shared_bytes() const;
};

/// Calls `visit` on every operation, each before those in its regions.
template <typename RegionType, typename Visitor>
void walk(RegionType& region, Visitor&& visit) {
  for (auto& op : region.ops) {
    visit(op);
    for (auto& inner : op.regions) walk(inner, visit);
  }
}

/// Whether the operation, or one inside it, must run even if nothing uses its results.
bool has_effects(const Op& op);

/// Whether it is an Add, Sub or Mul that carries this mark.
bool is_marked(const Op& op, Arithmetic mark);

/// Whether it is an operation whose regions run once at most.
inline bool is_branch(Opcode code) {
  return code == Opcode::If || code == Opcode::FirstWarp || code == Opcode::Specialise ||
         code == Opcode::Fork;
}

/// Whether it is an operation on tiles that reaches global memory through its first operand.
inline bool is_access(Opcode code) {
  return (code >= Opcode::Load && code <= Opcode::AtomicCas) || code == Opcode::CopyAsync;
}

/// Whether it multiplies matrices, at any stage before Thread IR.
inline bool is_product(Opcode code) {
  return code == Opcode::Dot || code == Opcode::Mma || code == Opcode::MmaAsync;
}

inline bool is_print(Opcode code) {
  return code == Opcode::Print || code == Opcode::PrintAs;
}

/// Whether its results have the shape of its first operand, less the axis in its first attribute.
inline bool drops_axis(Opcode code) {
  return code == Opcode::Reduce || code == Opcode::Extract;
}

/// Whether `opt::legalise_tiles` always replaces it, so that no back end sees it.
inline bool is_legalised_away(Opcode code) {
  return code == Opcode::Slice || code == Opcode::Concat || code == Opcode::Position;
}

/// The type of each value that a print shows, with the shape in which it shows it.
Type printed_type(const Function& function, const Op& print, size_t operand);

/// The operands before any scratch.
std::span<const Value> own_operands(const Function& function, const Op& op);

/// Plain for any operation but a For that has a role.
LoopRole role_of(const Op& op);

/// Whether it is a For in which each iteration makes one tile of the result, from main loops.
inline bool is_tile_loop(const Op& op) {
  return role_of(op) == LoopRole::Grid || role_of(op) == LoopRole::Tiles;
}

inline bool is_pipelined(const Op& op) {
  return role_of(op) == LoopRole::Pipelined || role_of(op) == LoopRole::PingPong;
}

/// The operation that defines each value, or null for a region's argument. Changing any list of
/// operations invalidates it.
std::vector<const Op*> definitions(const Function& function);

/// How often each value is an operand.
std::vector<int> use_counts(const Function& function);

}  // namespace despina::ir
