#include "gpu/queries.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/access_rules.h"

namespace despina::gpu {

using namespace ir;

AccessShape access_shape(const Function& function, const analysis::AccessAnalysis& facts,
                         const Op& access) {
  const Value pointer = access.operands[0];
  const Type& pointers = function.type(pointer);
  const int bytes = byte_width(function.scalar(access.operands[2]));
  AccessShape best{.axis = last_long_axis(pointers), .element_bytes = bytes};
  for (int axis = pointers.rank() - 1; axis >= 0; --axis) {
    const int64_t contiguous = facts.contiguous_elements(pointer, axis, bytes);
    if (contiguous <= best.contiguous) continue;
    const int64_t vector = facts.vector_elements(pointer, access.operands[1], axis, bytes);
    best = {axis, bytes, contiguous, std::min<int64_t>(vector, kVectorBytes / bytes)};
  }
  return best;
}

namespace {

std::vector<int64_t> long_dims(Type type) {
  std::vector<int64_t> dims = type.shape();
  std::erase(dims, 1);
  return dims;
}

}  // namespace

MatrixSource matrix_source(const Function& function, const Definitions& definitions, Value matrix) {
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
    int own = depth;
    if (has(op.code, Pure) && op.regions.empty()) {
      own = 0;
      for (const Value operand : op.operands) own = std::max(own, depths[operand.id]);
    }
    for (const Value result : op.results) depths[result.id] = own;
    for (const Region& inner : op.regions) {
      record_depths(inner, depth + (is_branch(op.code) ? 0 : 1), depths);
    }
  }
}

}  // namespace

bool contains(const Region& region, const std::function<bool(const Op&)>& test) {
  return std::ranges::any_of(region.ops, [&](const Op& op) {
    return test(op) || std::ranges::any_of(
                           op.regions, [&](const Region& inner) { return contains(inner, test); });
  });
}

bool contains(const Region& region, Opcode code) {
  bool found = false;
  walk(region, [&](const Op& op) { found |= op.code == code; });
  return found;
}

bool contains_products(const Region& region) {
  return contains(region, [](const Op& op) { return is_product(op.code); });
}

std::vector<const Op*> loops_of_products(const Region& region) {
  std::vector<const Op*> loops;
  for (const Op& op : region.ops) {
    if (std::ranges::none_of(op.regions, contains_products)) continue;
    if (op.code != Opcode::For) return {};
    loops.push_back(&op);
  }
  return loops;
}

std::optional<int64_t> trips_of(const Function& function, const Definitions& definitions,
                                const Op& loop) {
  std::array<int64_t, kLoopBounds> bounds{};
  for (size_t i = 0; i < bounds.size(); ++i) {
    const std::optional<int64_t> bound =
        analysis::constant_of(function, definitions, loop.operands[i]);
    if (!bound || *bound <= INT32_MIN || *bound >= INT32_MAX) return std::nullopt;
    bounds[i] = loop.attribute<bool>(kLoopCountsDown) ? -*bound : *bound;
  }
  const auto [start, stop, step] = bounds;
  if (step <= 0) return std::nullopt;
  return std::max<int64_t>((stop - start + step - 1) / step, 0);
}

std::vector<int> loop_depths(const Function& function) {
  std::vector<int> depths(function.types.size());
  record_depths(function.body, 0, depths);
  return depths;
}

Effort accumulating_effort(const Function& function, const Op& loop) {
  if (loop.code != Opcode::For || loop.attribute(kLoopStages) > 1) return {};
  Effort effort;
  for (const Op& op : loop.regions[0].ops) {
    if (op.code == Opcode::Yield || is_view(op.code)) continue;
    const bool is_load = op.code == Opcode::Load && !has_effects(op);
    if (!is_load && !has(op.code, Elementwise)) return {};
    const Type type = function.type(op.result());
    const int64_t share = std::max<int64_t>(type.size() / function.block.threads(), 1);
    effort.work += share;
    if (is_load && type.is_tile()) effort.loaded_bytes += share * byte_width(type.scalar());
  }
  return effort;
}

bool derives_from(const Definitions& definitions, Value value,
                  const std::function<bool(const Op&)>& is_source) {
  // Far enough for any softmax, and it keeps unrolled kernels from taking quadratic time.
  constexpr size_t kMostVisited = 512;
  std::unordered_set<const Op*> seen;
  for (Values open = {value}; !open.empty() && seen.size() < kMostVisited;) {
    const Op* op = definitions[open.back().id];
    open.pop_back();
    if (op == nullptr || !seen.insert(op).second) continue;
    if (is_source(*op)) return true;
    if (has(op->code, Elementwise) || is_view(op->code) || op->code == Opcode::InlineAsm ||
        op->code == Opcode::Convert) {
      open.insert(open.end(), op->operands.begin(), op->operands.end());
    }
  }
  return false;
}

}  // namespace despina::gpu
