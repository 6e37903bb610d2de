#include "gpu/distribute/uncommon.h"

#include <algorithm>
#include <string>
#include <utility>

#include "gpu/canonicalise/packs.h"
#include "gpu/distribute/shared_access.h"
#include "gpu/layout/warp_gathers.h"

namespace despina::gpu {

using namespace ir;

namespace {

SharedTile row_major_buffer(ThreadBuilder& out, Type type) {
  const int bytes = byte_width(type.scalar());
  const int buffer = out.take_scratch(type);
  SharedTile tile{buffer, out.buffer_base(buffer), {}, type.scalar()};
  for (int bit = 0; bit < type.index_bits(); ++bit) tile.layout.offset[bit] = bytes << bit;
  return tile;
}

/// One element of a row-major buffer.
Value address_of(ThreadBuilder& out, const SharedTile& tile, Value index) {
  return out.binary(Opcode::Add, tile.base,
                    out.binary(Opcode::Mul, index, byte_width(tile.element)));
}

/// A printf conversion, and the value as it takes it.
std::pair<std::string, Value> printable(ThreadBuilder& out, PrintFormat format, Value value) {
  const int width = bit_width(out.scalar(value));
  const bool is_hex = format == PrintFormat::Hex;
  if (format == PrintFormat::Float || (is_hex && ir::is_float(out.scalar(value)))) {
    if (width < 32) value = out.make(Opcode::FConvert, Scalar::F32, {value}, {0});
    return {is_hex ? "%a" : "%f",
            width < 64 ? out.make(Opcode::FConvert, Scalar::F64, {value}, {0}) : value};
  }
  const Value bits = out.cast(Opcode::Bitcast, value, integer_of_width(width));
  if (format == PrintFormat::Signed) return {"%lld", out.resize(bits, Scalar::I64)};
  const std::string conversion =
      is_hex ? "0x%0" + std::to_string(std::max(width / 4, 1)) + "llx" : "%llu";
  return {conversion, out.cast(Opcode::ZExt, bits, Scalar::I64)};
}

Value coordinate_of(ThreadBuilder& out, Value index, Type type, int axis) {
  if (!type.is_power_of_two())
    return out.binary(Opcode::RemU, out.binary(Opcode::DivU, index, type.stride(axis)),
                      type.dim(axis));
  const Value shifted = out.binary(Opcode::ShrU, index, type.axis_shift(axis));
  return out.binary(Opcode::And, shifted, type.dim(axis) - 1);
}

std::string escaped(const std::string& text) {
  std::string format;
  for (const char c : text) format.append(c == '%' ? 2 : 1, c);
  return format;
}

/// How many elements of a pack share one of the assembly's registers.
size_t elements_in_register(Scalar element, size_t pack) {
  const int width = bit_width(element);
  return width == 1 ? 1 : std::min<size_t>(std::max(32 / width, 1), pack);
}

/// The element at a flat index, which some lane of this warp holds. Its register is `fixed`, but
/// for the bits in `unknown`.
Value shuffled_from(ThreadBuilder& out, const Values& source, const Layout& layout, Value index,
                    uint32_t fixed, uint32_t unknown) {
  std::array<uint32_t, kMaxFlatBits> lane_bits{};
  for (int t = 0; t < out.block.lane_bits; ++t) {
    if (layout.thread[t] != kNoBit) lane_bits[layout.thread[t]] = mask_of(t);
  }
  const Value lane = out.sum_of_bits(index, 0, lane_bits);
  const Value wanted = out.binary(Opcode::And, index, unknown);
  const bool is_everywhere = layout.selected_by(0, out.block.lane_bits) == 0;
  Value found;
  for (uint32_t i = 0; i < 1U << std::popcount(unknown); ++i) {
    const Value own = source[layout.register_of(fixed | deposit(i, unknown))];
    const Value candidate = is_everywhere ? own : out.shuffle(ShuffleKind::Index, own, lane);
    const Value is_it = out.compare(Predicate::Eq, wanted, deposit(i, unknown));
    found = i == 0 ? candidate : out.select(is_it, candidate, found);
  }
  return found;
}

}  // namespace

Values gather(ThreadBuilder& out, const Values& source, Type source_type,
              const Layout& source_layout, const Values& indices, Type type, const Layout& layout,
              int axis) {
  const BitMap to_source = bits_in_source(type, source_type, axis);
  const Layout known = layout.mapped(to_source);
  const auto index_at = [&](uint32_t r) {
    // An index out of range gives some element, never a fault.
    const Value position =
        out.binary(Opcode::And, out.resize(indices[r], Scalar::I32), source_type.dim(axis) - 1);
    const Value moved = out.binary(Opcode::Shl, position, source_type.axis_shift(axis));
    return out.binary(Opcode::Add, out.binary(Opcode::Add, out.first_index(known), moved),
                      to_source.apply(layout.index_of(r)));
  };
  Values gathered;
  if (out.scratch.empty()) {
    const uint32_t unknown = unknown_registers(source_layout, known, source_type.axis_mask(axis));
    for (uint32_t r = 0; r < indices.size(); ++r) {
      const uint32_t fixed = to_source.apply(layout.index_of(r));
      gathered.push_back(shuffled_from(out, source, source_layout, index_at(r), fixed, unknown));
    }
    return gathered;
  }
  const Scalar element = source_type.scalar();
  const Scalar stored = stored_type(element);
  const SharedTile table = row_major_buffer(out, source_type.with(stored));
  Values words;
  for (const Value value : source) words.push_back(out.cast(Opcode::ZExt, value, stored));
  store_shared(out, table, source_layout, words);
  for (uint32_t r = 0; r < indices.size(); ++r) {
    const Value address = address_of(out, table, index_at(r));
    const Value word = out.make(Opcode::LoadShared, stored, {address}, {table.buffer, 0});
    gathered.push_back(out.cast(Opcode::Trunc, word, element));
  }
  return gathered;
}

Values histogram(ThreadBuilder& out, const Values& values, const Values& masks,
                 const Layout& layout, Type bins, const Layout& bins_layout) {
  const SharedTile counts = row_major_buffer(out, bins);
  store_shared(out, counts, bins_layout, Values(bins_layout.register_count(), out.i32(0)));
  for (size_t r = 0; r < values.size(); ++r) {
    const Value is_live = out.binary(Opcode::And, masks[r], out.is_owner(layout));
    const Value is_counted =
        out.binary(Opcode::And, is_live, out.compare(Predicate::LtU, values[r], bins.size()));
    out.effect(Opcode::AddShared, {address_of(out, counts, values[r]), is_counted, out.i32(1)},
               {counts.buffer, 0});
  }
  return load_shared(out, counts, bins_layout);
}

void print(ThreadBuilder& out, const Op& op, const Bundle& tiles, Type type, const Layout& layout) {
  for (uint32_t r = 0; r < layout.register_count(); ++r) {
    Op line{.code = Opcode::Printf, .operands = {out.is_owner(layout)}, .text = "pid (%u, %u, %u)"};
    for (int axis = 0; axis < 3; ++axis) {
      line.operands.push_back(out.make(Opcode::ProgramId, Scalar::I32, {}, {axis}));
    }
    const Value index = out.binary(Opcode::Add, out.first_index(layout), layout.index_of(r));
    if (op.code == Opcode::PrintAs) {
      const Value exists = out.compare(Predicate::Lt, index, type.size());
      line.operands[0] = out.binary(Opcode::And, line.operands[0], exists);
    }
    if (!tiles.empty()) line.text += " idx (";
    for (int axis = 0; axis < type.rank(); ++axis) {
      const size_t digits = std::to_string(type.dim(axis) - 1).size();
      line.text += (axis == 0 ? "%" : ", %") + std::to_string(digits) + "u";
      line.operands.push_back(coordinate_of(out, index, type, axis));
    }
    line.text += (tiles.empty() ? "" : ")") + escaped(op.text);
    for (size_t i = 0; i < tiles.size(); ++i) {
      const auto [conversion, value] = printable(out, op.attribute<PrintFormat>(i), tiles[i][r]);
      line.text += (i == 0 ? "" : ", ") + conversion;
      line.operands.push_back(value);
    }
    line.text += "\n";
    out.add(std::move(line), {});
  }
}

Bundle inline_assembly(ThreadBuilder& out, const Op& op, const Bundle& tiles,
                       const std::vector<Scalar>& results, const Layout& layout) {
  const auto pack = op.attribute<size_t>(0);
  std::vector<Type> types;
  for (const Scalar element : results) {
    const size_t shared = elements_in_register(element, pack);
    types.insert(types.end(), pack / shared, ThreadBuilder::word_types(element, shared)[0]);
  }
  const size_t count = layout.register_count();
  // A thread's other elements fill a pack that is larger than its neighbours.
  Group order = pack_of(op);
  append(order.bits, bits_of(layout.registers & ~order.mask()));
  Bundle inputs;
  for (const Values& tile : tiles) inputs.push_back(order.gather(layout, tile, 0));
  Bundle outputs(results.size());
  for (size_t first = 0; first < count; first += pack) {
    Op call{.code = Opcode::InlineAsm,
            .attributes = {op.attribute(0), op.attribute(1)},
            .text = op.text};
    for (const Values& tile : inputs) {
      // A thread with less than a whole pack repeats its elements.
      Values elements;
      for (size_t i = 0; i < pack; ++i) elements.push_back(tile[(first + i) % count]);
      const size_t shared = elements_in_register(out.scalar(tile[0]), pack);
      for (size_t i = 0; i + shared <= pack; i += shared) {
        call.operands.push_back(out.to_words(std::span(elements).subspan(i, shared))[0]);
      }
    }
    const Values words = out.add(std::move(call), types);
    std::span remaining(words);
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t own = pack / elements_in_register(results[i], pack);
      const Values elements = out.from_words(remaining.first(own), results[i]);
      outputs[i].insert(outputs[i].end(), elements.begin(), elements.end());
      remaining = remaining.subspan(own);
    }
  }
  for (Values& output : outputs) {
    Values ordered = std::exchange(output, Values(count));
    ordered.resize(count);
    order.scatter(layout, output, 0, ordered);
  }
  return outputs;
}

}  // namespace despina::gpu
