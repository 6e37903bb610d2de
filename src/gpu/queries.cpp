// Questions about Tile IR that several GPU passes ask.

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "gpu/passes.h"

namespace despina::gpu {

using namespace ir;

int64_t StagedBuffer::slot_bytes() const {
  return is_pipelined ? std::max<int64_t>(type.bytes(), alignment()) : type.bytes();
}

int StagedBuffer::alignment() const {
  // Hardware swizzles by address, in a pattern that repeats every eight rows.
  return std::max(8 * swizzled_row_bytes(type, inner_axis), 128);
}

AccessShape access_shape(const analysis::AccessAnalysis& facts, Type pointers, Value pointer,
                         Value mask, Scalar element) {
  const int bytes = byte_width(element);
  AccessShape best{.axis = last_long_axis(pointers), .element_bytes = bytes};
  for (int axis = pointers.rank() - 1; axis >= 0; --axis) {
    const int64_t contiguous = facts.contiguous_elements(pointer, axis, bytes);
    if (contiguous <= best.contiguous) continue;
    const int64_t vector = facts.vector_elements(pointer, mask, axis, bytes);
    best = {axis, bytes, contiguous, std::min<int64_t>(vector, kVectorBytes / bytes)};
  }
  return best;
}

AccessShape access_shape(const Function& function, const analysis::AccessAnalysis& facts,
                         const Op& access) {
  const Value pointer = access.operands[0];
  return access_shape(facts, function.type(pointer), pointer, access.operands[1],
                      function.scalar(access.operands[2]));
}

namespace {

std::vector<int64_t> long_dims(Type type) {
  std::vector<int64_t> dims = type.shape();
  std::erase(dims, 1);
  return dims;
}

}  // namespace

MatrixSource matrix_source(const Function& function, const std::vector<const Op*>& definitions,
                           Value matrix) {
  MatrixSource source{matrix};
  const int index_bits = function.type(matrix).index_bits();
  source.bits.map_run(0, 0, index_bits);
  while (const Op* op = definitions[source.value.id]) {
    const bool keeps_axes =
        op->code == Opcode::Reshape &&
        long_dims(function.type(op->result())) == long_dims(function.type(op->operands[0]));
    if (op->code != Opcode::Permute && !keeps_axes) break;
    const BitMap step = operand_bits(function, *op);
    for (int bit = 0; bit < index_bits; ++bit) source.bits.map_run(bit, step[source.bits[bit]], 1);
    source.path.push_back(op);
    source.value = op->operands[0];
  }
  return source;
}

namespace {

void record_depths(const Region& region, int depth, std::vector<int>& depths) {
  for (const Value argument : region.arguments) depths[argument.id] = depth;
  for (const Op& op : region.ops) {
    for (const Value result : op.results) depths[result.id] = depth;
    for (const Region& inner : op.regions) {
      record_depths(inner, depth + (op.code == Opcode::If ? 0 : 1), depths);
    }
  }
}

}  // namespace

bool contains(const Region& region, Opcode code) {
  bool found = false;
  walk(region, [&](const Op& op) { found |= op.code == code; });
  return found;
}

std::vector<const Op*> loops_of_dots(const Region& region) {
  const auto holds_dots = [](const Region& inner) { return contains(inner, Opcode::Dot); };
  std::vector<const Op*> loops;
  for (const Op& op : region.ops) {
    if (std::ranges::none_of(op.regions, holds_dots)) continue;
    if (op.code != Opcode::For) return {};
    loops.push_back(&op);
  }
  return loops;
}

std::vector<int> loop_depths(const Function& function) {
  std::vector<int> depths(function.types.size());
  record_depths(function.body, 0, depths);
  return depths;
}

int64_t registers_of(Type tile, Block block) {
  return tile.bytes() / 4 / block.threads();
}

int64_t loop_registers(const Function& function, const Op& loop, Block block) {
  constexpr int64_t kOverhead = 26;
  const Region& body = loop.regions[0];
  const auto share_of = [&](Value value) { return registers_of(function.type(value), block); };
  int64_t registers = kOverhead;
  for (const Value carried : loop.results) registers += share_of(carried);
  for (const Op& op : body.ops) {
    if (op.code != Opcode::Dot || std::ranges::count(body.yielded(), op.result()) != 0) continue;
    // A product that is used at once is usually narrowed for another dot.
    registers += share_of(op.result()) * 3 / 2;
  }
  return registers;
}

Effort accumulating_effort(const Function& function, const Op& loop, Block block) {
  if (loop.code != Opcode::For || loop.attribute(kLoopStages) > 1) return {};
  Effort effort;
  for (const Op& op : loop.regions[0].ops) {
    if (op.code == Opcode::Yield || is_view(op.code)) continue;
    const bool is_load = op.code == Opcode::Load && !has_effects(op);
    if (!is_load && !has(op.code, Elementwise)) return {};
    const Type type = function.type(op.result());
    const int64_t share = std::max<int64_t>(type.size() / block.threads(), 1);
    effort.work += share;
    if (is_load && type.is_tile()) effort.loaded_bytes += share * byte_width(type.scalar());
  }
  return effort;
}

TileMotion::TileMotion(const Function& function, const analysis::AccessAnalysis& facts)
    : function_(function),
      facts_(facts),
      definitions_(definitions(function)),
      loop_depths_(loop_depths(function)) {}

bool TileMotion::is_one_run(Value pointer) const {
  const Type type = function_.type(pointer);
  const analysis::Facts& facts = facts_[pointer];
  return facts.axes[last_long_axis(type)].contiguity == type.size() && facts.step != 0;
}

bool TileMotion::moves_by_whole_tiles(Value pointer) const {
  return is_one_run(pointer) &&
         moves_by_multiples(pointer, facts_[pointer].step, function_.type(pointer).size(), 0);
}

bool TileMotion::moves_by_multiples(Value value, int64_t step, int64_t length, int depth) const {
  constexpr int kDeepest = 6;
  if (loop_depths_[value.id] == 0) return true;
  if (function_.scalar(value) != Scalar::Ptr && facts_[value].divisibility() >= length) return true;
  const Op* op = definitions_[value.id];
  if (op == nullptr || depth == kDeepest) return false;
  const bool is_sum = op->code == Opcode::Add || op->code == Opcode::SExt ||
                      op->code == Opcode::Broadcast || op->code == Opcode::Hint ||
                      (op->code == Opcode::AddPtr && op->attribute(0) == step);
  return is_sum && std::ranges::all_of(op->operands, [&](Value operand) {
           return moves_by_multiples(operand, step, length, depth + 1);
         });
}

bool derives_from(const std::vector<const Op*>& definitions, Value value,
                  const std::function<bool(const Op&)>& is_source) {
  // Far enough for any softmax, and it keeps unrolled kernels from taking quadratic time.
  constexpr size_t kMostVisited = 512;
  std::unordered_set<const Op*> seen;
  for (Values open = {value}; !open.empty() && seen.size() < kMostVisited;) {
    const Op* op = definitions[open.back().id];
    open.pop_back();
    if (op == nullptr || !seen.insert(op).second) continue;
    if (is_source(*op)) return true;
    if (has(op->code, Elementwise) || is_view(op->code) || op->code == Opcode::InlineAsm) {
      open.insert(open.end(), op->operands.begin(), op->operands.end());
    }
  }
  return false;
}

}  // namespace despina::gpu
