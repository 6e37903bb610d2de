#include "gpu/distribute/value_table.h"

#include <string>
#include <utility>

#include "gpu/buffers.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

std::string purpose_of(const Op& alloc, const Type& type) {
  if (!alloc.text.empty()) return alloc.text;
  const std::string count = std::to_string(type.count());
  if (type.kind() == Kind::Mbarriers) return count + " mbarriers";
  const std::string tile = "a tile of " + type.as(Kind::Plain).text();
  return type.count() > 1 ? count + " stages of " + tile : tile;
}

}  // namespace

ValueTable::ValueTable(const Function& scheduled, ThreadBuilder& out)
    : scheduled(scheduled),
      definitions(ir::definitions(scheduled)),
      out_(out),
      registers_(scheduled.types.size()),
      buffers_(scheduled.types.size()),
      only_threads_share_(out.target.capability != 0 && scheduled.tensor_maps.empty() &&
                          !contains(scheduled.body, [](const Op& op) {
                            return is_async_mma(op) || op.code == Opcode::TmemMma;
                          })) {}

Bundle ValueTable::bundle(std::span<const Value> values) const {
  Bundle tiles;
  for (const Value value : values) tiles.push_back(registers(value));
  return tiles;
}

void ValueTable::define(const Values& values, Bundle tiles) {
  for (size_t i = 0; i < values.size(); ++i) define(values[i], std::move(tiles[i]));
}

size_t ValueTable::register_count(Value value) const {
  if (scheduled.type(value).kind() == Kind::Cursor) return Cursor::kRegisters;
  return scheduled.layout(value).register_count();
}

Values ValueTable::flattened(std::span<const Value> values) const {
  Values flat;
  for (const Value value : values) append(flat, registers(value));
  return flat;
}

std::vector<Type> ValueTable::flattened_types(const Values& values) const {
  std::vector<Type> types;
  for (const Value value : values) {
    types.insert(types.end(), register_count(value), scheduled.scalar(value));
  }
  return types;
}

void ValueTable::define_flattened(const Values& values, const Values& flat) {
  auto next = flat.begin();
  for (const Value value : values) {
    const auto first = std::exchange(next, next + static_cast<ptrdiff_t>(register_count(value)));
    define(value, Values(first, next));
  }
}

void ValueTable::declare(const Op& alloc) {
  const Type& type = scheduled.type(alloc.result());
  std::vector<SharedBuffer>& buffers = out_.function().buffers;
  buffers_[alloc.result().id] = static_cast<int>(buffers.size());
  buffers.push_back({purpose_of(alloc, type), alloc.location, static_cast<int>(bytes_of(type)),
                     alignment_of(type), alloc.attribute<int>(0)});
  // Scheduled IR has the barriers for these.
  buffers.back().is_piped = type.kind() == Kind::Words;
}

Attributes ValueTable::with_buffers(const Op& wait) const {
  Attributes attributes = wait.attributes;
  for (const Value operand : wait.operands) {
    if (scheduled.type(operand).kind() == Kind::Shared) attributes.push_back(buffer(operand));
  }
  return attributes;
}

SharedTile ValueTable::stage_of(const Op& op) {
  const auto named = buffer_operand(scheduled, op);
  if (const Op* window = definitions[named->id]; window->code == Opcode::Window) {
    return window_at(*window, scalar(named[1]));
  }
  const Type& type = scheduled.type(*named);
  const int number = buffer(*named);
  const Value offset = out_.binary(Opcode::Mul, scalar(named[1]), stage_bytes(type));
  auto arrange = type.is_transposed() ? twice_swizzled_layout : swizzled_layout;
  if (only_threads_share_ && byte_width(type.scalar()) == 4) arrange = pairwise_swizzled_layout;
  if (out_.target.amd.transposes_reads) arrange = widely_swizzled_layout;
  return {number, out_.binary(Opcode::Add, out_.buffer_base(number), offset),
          arrange(type, type.inner_axis()), type.scalar()};
}

SharedTile ValueTable::window_at(const Op& window, Value offset) {
  const int number = buffer(window.operands[0]);
  SharedTile tile{.buffer = number,
                  .base = out_.binary(Opcode::Add, out_.buffer_base(number), offset),
                  .element = scheduled.scalar(window.result()),
                  .slice_span = window.attribute<uint32_t>(kWindowSlice),
                  .paddings = paddings_of(scheduled, window),
                  .widest = window.attribute<uint32_t>(kWindowWidest)};
  tile.slice = out_.i32(tile.slice_span);
  std::ranges::copy(offsets_of(scheduled, window), tile.layout.offset.begin());
  return tile;
}

SharedMatrix ValueTable::matrix_of(Value view) {
  const MatrixSource source = matrix_source(scheduled, definitions, view);
  const Op& op = *definitions[source.value.id];
  SharedTile tile = stage_of(op);
  tile.layout = tile.layout.through(source.bits);
  const Type& type = scheduled.type(*buffer_operand(scheduled, op));
  const int row_bytes = swizzled_row_bytes(type, type.inner_axis());
  const auto rows = static_cast<int>(type.size() / type.dim(type.inner_axis()));
  return {tile, row_bytes, rows * row_bytes};
}

}  // namespace despina::gpu
