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
constexpr int64_t kWorkPerLine = 10;

/// The words that a load notes, which outlast a program.
enum Note : uint8_t { kLast, kNext, kPitch, kNotes };

Operand note(Lowering& k, const Tile& notes, Note which) {
  return k.writer.offset(k.scratch.base(notes), Writer::integer(Kind::I64, int64_t{8} * which));
}

int row_axis(const Lowering& k, const Op& load) {
  return contiguous_axis(k, load).value_or(k.type(load.result()).rank() - 1);
}

/// The base-2 logarithm of the cache lines in one row; negative if a row is shorter than one.
int row_bits(const Lowering& k, const Op& load) {
  const ir::Type& type = k.type(load.result());
  return type.axis_bits(row_axis(k, load)) + size_shift(type.scalar()) - kLineBits;
}

int64_t line_count(const Lowering& k, const Op& load) {
  const ir::Type& type = k.type(load.result());
  return type.size() / type.dim(row_axis(k, load)) << std::max(row_bits(k, load), 0);
}

}  // namespace

std::vector<const Op*> Prefetcher::enter(Lowering& k, const ir::Region& region) {
  std::vector<const Op*> outer = std::exchange(unclaimed_, {});
  const auto holds = [&](Opcode code) {
    return std::ranges::count(region.ops, code, &Op::code) != 0;
  };
  if (!holds(Opcode::Dot) && !holds(Opcode::Reduce)) return outer;
  for (const Op& op : region.ops) {
    if (op.code != Opcode::Load || !k.type(op.result()).is_tile()) continue;
    // The operand of a dot nearly always has contiguous rows, even where that is not known.
    if (!contiguous_axis(k, op) && !holds(Opcode::Dot)) continue;
    const int64_t lines = line_count(k, op);
    if (row_bits(k, op) < -1 || lines < kFewestLines || lines > kMostLines) continue;
    notes_[&op] = k.scratch.allocate_lasting(int64_t{8} * kNotes);
    unclaimed_.push_back(&op);
  }
  return outer;
}

void Prefetcher::observe(Lowering& k, const Op& load) const {
  const auto found = notes_.find(&load);
  if (found == notes_.end()) return;
  Writer& w = k.writer;
  const Tile& notes = found->second;
  const ir::Type& type = k.type(load.result());
  Elements elements(k, {});
  Index index(type.index_bits());
  const Operand start = elements.at(load.operands[0], index);
  const Operand last = w.load(Kind::I64, 1, note(k, notes, kLast), 8);
  w.store(start, note(k, notes, kLast), 8);
  w.store(w.binary("add", start, w.binary("sub", start, last)), note(k, notes, kNext), 8);

  const int axis = row_axis(k, load);
  if (type.size() == type.dim(axis)) return;
  index[axis_first(type, axis)[type.axis_bits(axis)]] = {IndexBit::Source::One};
  w.store(w.binary("sub", elements.at(load.operands[0], index), start), note(k, notes, kPitch), 8);
}

Prefetcher::Streams Prefetcher::claim(Lowering& k, int64_t work) {
  Streams streams;
  std::erase_if(unclaimed_, [&](const Op* load) {
    const int64_t lines = line_count(k, *load);
    if (lines * kWorkPerLine > work) return false;
    work -= lines * kWorkPerLine;
    const Tile& notes = notes_[load];
    streams.push_back({k.writer.load(Kind::I64, 1, note(k, notes, kNext), 8),
                       k.writer.load(Kind::I64, 1, note(k, notes, kPitch), 8),
                       std::max(row_bits(k, *load), 0), lines});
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
