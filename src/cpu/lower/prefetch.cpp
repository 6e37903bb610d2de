#include "cpu/lower/prefetch.h"

#include <algorithm>
#include <bit>

#include "cpu/lower/access.h"

namespace despina::cpu {

using ir::Op;
using ir::Opcode;

namespace {

constexpr int kLineBits = 6;
constexpr int64_t kFewestLines = 16;
/// More than this would push out of the second-level cache what is still needed.
constexpr int64_t kMostLines = 2048;
/// A loop must do this much for each line, or it would only wait for the memory itself.
constexpr int64_t kWorkPerLine = 6;

/// The words that an access notes, which outlast a program.
enum Note : uint8_t { kLast, kNext, kPitch, kNotes };

Operand note(Lowering& k, const Tile& notes, Note which) {
  return k.writer.offset(k.scratch.base(notes), Writer::integer(Kind::I64, int64_t{8} * which));
}

const ir::Type& tile_type(const Lowering& k, const Op& access) {
  return k.type(access.operands[2]);
}

int row_axis(const Lowering& k, const Op& access) {
  return contiguous_axis(k, access).value_or(tile_type(k, access).rank() - 1);
}

/// The base-2 logarithm of the cache lines in one row; negative if a row is shorter than one.
int row_bits(const Lowering& k, const Op& access) {
  const ir::Type& type = tile_type(k, access);
  return type.axis_bits(row_axis(k, access)) + size_shift(type.scalar()) - kLineBits;
}

int64_t line_count(const Lowering& k, const Op& access) {
  const ir::Type& type = tile_type(k, access);
  return type.size() / type.dim(row_axis(k, access)) << std::max(row_bits(k, access), 0);
}

}  // namespace

std::vector<const Op*> Prefetcher::enter(Lowering& k, const ir::Region& region) {
  std::vector<const Op*> outer = std::exchange(unclaimed_, {});
  const auto holds = [&](Opcode code) {
    return std::ranges::count(region.ops, code, &Op::code) != 0;
  };
  if (!holds(Opcode::Dot) && !holds(Opcode::Reduce)) return outer;
  for (const Op& op : region.ops) {
    const bool fits = op.code == Opcode::Load || (op.code == Opcode::Store && !holds(Opcode::Dot));
    if (!fits || !tile_type(k, op).is_tile()) continue;
    // The operand of a dot nearly always has contiguous rows, even where that is not known.
    if (!contiguous_axis(k, op) && !holds(Opcode::Dot)) continue;
    const int64_t lines = line_count(k, op);
    if (row_bits(k, op) < -1 || lines < kFewestLines || lines > kMostLines) continue;
    notes_[&op] = k.scratch.allocate_lasting(int64_t{8} * kNotes);
    unclaimed_.push_back(&op);
  }
  return outer;
}

void Prefetcher::observe(Lowering& k, const Op& access, const Operand& bypasses) const {
  const auto found = notes_.find(&access);
  if (found == notes_.end()) return;
  Writer& w = k.writer;
  const Tile& notes = found->second;
  const ir::Type& type = tile_type(k, access);
  Elements elements(k, {});
  Index index(type.index_bits());
  const Operand start = elements.at(access.operands[0], index);
  const Operand last = w.load(Kind::I64, 1, note(k, notes, kLast), 8);
  w.store(start, note(k, notes, kLast), 8);
  const Operand next = w.binary("add", start, w.binary("sub", start, last));
  const Operand cached = w.cast("ptrtoint", k.scratch.base(notes), Kind::I64);
  w.store(w.select(bypasses, cached, next), note(k, notes, kNext), 8);

  const int axis = row_axis(k, access);
  if (type.size() == type.dim(axis)) return;
  index[axis_first(type, axis)[type.axis_bits(axis)]] = {IndexBit::Source::One};
  const Operand pitch = w.binary("sub", elements.at(access.operands[0], index), start);
  w.store(w.select(bypasses, Writer::integer(Kind::I64, 0), pitch), note(k, notes, kPitch), 8);
}

Prefetcher::Streams Prefetcher::claim(Lowering& k, int64_t work) {
  Streams streams;
  std::erase_if(unclaimed_, [&](const Op* access) {
    const int64_t lines = line_count(k, *access);
    if (lines * kWorkPerLine > work) return false;
    work -= lines * kWorkPerLine;
    const Tile& notes = notes_[access];
    streams.push_back({k.writer.load(Kind::I64, 1, note(k, notes, kNext), 8),
                       k.writer.load(Kind::I64, 1, note(k, notes, kPitch), 8),
                       std::max(row_bits(k, *access), 0), lines});
    return true;
  });
  return streams;
}

void Prefetcher::fetch(Writer& w, const Streams& streams, const Operand& step, int64_t steps) {
  for (const Stream& stream : streams) {
    const auto fetch_line = [&](const Operand& number) {
      const Operand line = w.binary("and", number, stream.lines - 1);
      const Operand column = w.binary("and", line, (int64_t{1} << stream.row_bits) - 1);
      Operand address = w.binary("add", stream.start, w.binary("shl", column, kLineBits));
      if (stream.lines >> stream.row_bits > 1) {
        const Operand row = w.binary("lshr", line, stream.row_bits);
        address = w.binary("add", address, w.binary("mul", row, stream.pitch));
      }
      // For reading, into the second-level cache, as data.
      w.effect(w.call("void", "@llvm.prefetch.p0",
                      {w.cast("inttoptr", address, Kind::Ptr), Writer::integer(Kind::I32, 0),
                       Writer::integer(Kind::I32, 2), Writer::integer(Kind::I32, 1)}));
    };
    if (steps >= stream.lines) {
      const int spare_bits = std::bit_width(static_cast<uint64_t>(steps / stream.lines)) - 1;
      fetch_line(w.binary("lshr", step, spare_bits));
      continue;
    }
    const int64_t share = (stream.lines + steps - 1) / steps;
    const Operand first = w.binary("mul", step, share);
    w.counted(share, [&](const Operand& i) { fetch_line(w.binary("add", first, i)); });
  }
}

}  // namespace despina::cpu
