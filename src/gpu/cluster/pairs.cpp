#include "gpu/cluster/pairs.h"

#include <algorithm>
#include <optional>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int64_t kRowsInBlock = 128;
constexpr int64_t kFewestColumns = 32;
constexpr int64_t kMostColumns = 256;

/// The buffer of a view that is at most transposed, and the axis there of the view's `axis`.
std::optional<std::pair<Value, int>> buffer_axis(const Definitions& definitions, Value view,
                                                 int axis) {
  const Op* op = definitions[view.id];
  for (; op->code == Opcode::Permute; op = definitions[op->operands[0].id]) {
    axis = op->attribute<int>(axis);
  }
  if (op->code != Opcode::Stage) return std::nullopt;
  return std::pair(op->operands[0], axis);
}

bool can_be_halved(const Type& buffer, int axis) {
  const int64_t columns = buffer.dim(axis);
  const bool has_rows =
      axis != buffer.inner_axis() || columns / 2 * byte_width(buffer.scalar()) >= kMmaDepthBytes;
  return columns >= kFewestColumns && columns <= kMostColumns && has_rows;
}

}  // namespace

std::map<Value, int> right_operands(const Function& function, const Definitions& definitions) {
  std::map<Value, int> rights;
  Values lefts;
  bool are_fit = true;
  walk(function.body, [&](const Op& op) {
    // All of a kernel's tcgen05 work on pairs, or none does.
    are_fit &= !is_mma(op);
    if (op.code != Opcode::TmemMma) return;
    const auto left = buffer_axis(definitions, op.operands[kTmemA], 0);
    const auto right = buffer_axis(definitions, op.operands[kTmemB], 1);
    are_fit &= left && right && function.type(op.operands[kTmemSums]).dim(0) >= kRowsInBlock &&
               can_be_halved(function.type(right->first), right->second) &&
               rights.insert(*right).first->second == right->second;
    if (left) lefts.push_back(left->first);
  });
  are_fit &= std::ranges::none_of(lefts, [&](Value left) { return rights.contains(left); });
  if (!are_fit) rights.clear();
  return rights;
}

void halve_buffer(Function& function, const Definitions& definitions, Value buffer, int axis) {
  walk(function.body, [&](const Op& op) {
    if (op.results.empty() || function.type(op.result()).kind() != Kind::View) return;
    Type& view = function.types[op.result().id];
    for (int own = 0; own < view.rank(); ++own) {
      if (buffer_axis(definitions, op.result(), own) != std::pair(buffer, axis)) continue;
      view = view.with_dim(own, view.dim(own) / 2).as(Kind::View);
    }
  });
  Type& type = function.types[buffer.id];
  type = type.with_dim(axis, type.dim(axis) / 2).shared(type.count(), type.inner_axis());
}

int64_t halved_map(Function& function, int64_t map, const Type& half) {
  TensorMap halved = function.tensor_maps[map];
  const int inner = half.inner_axis();
  const int row_bytes = swizzled_row_bytes(half, inner);
  halved.axes[0].box = row_bytes / halved.element_bytes;
  halved.axes[1].box = std::min(halved.axes[1].box, static_cast<int>(half.dim(1 - inner)));
  halved.swizzle_bytes = is_swizzled(half, inner) ? row_bytes : 0;
  std::vector<TensorMap>& maps = function.tensor_maps;
  const int64_t number = std::ranges::find(maps, halved) - maps.begin();
  if (number == std::ssize(maps)) maps.push_back(std::move(halved));
  return number;
}

}  // namespace despina::gpu
