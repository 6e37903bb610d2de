#include <algorithm>

#include "cpu/lower/access.h"
#include "cpu/lower/memory.h"
#include "cpu/lower/services.h"

namespace despina::cpu {

using ir::Op;
using ir::Opcode;
using ir::Value;

namespace {

constexpr int kCacheLine = 64;
/// In a run this long, it costs little that the lines at its ends are only partly streamed.
constexpr int64_t kLongRun = 1024;
constexpr int kNarrowestStream = 16;
constexpr int kExtentLaneBits = 3;

/// The lowest address that a contiguous access may touch, and the one after the highest.
Operands extent(Lowering& k, const Op& access) {
  Writer& w = k.writer;
  const Value pointer = access.operands[0];
  const int axis = contiguous_axis(k, access).value_or(0);
  const int run_bits = contiguous_bits(k, access, axis);
  const Order order = axis_first(k.type(pointer), axis);

  // Only the first element of each run matters. Where runs are many, the lanes go across them.
  const int other_bits = static_cast<int>(order.size()) - run_bits;
  Order across(order.begin() + run_bits, order.end());
  across.insert(across.end(), order.begin(), order.begin() + run_bits);
  uint32_t within_run = 0;
  for (int place = 0; place < run_bits; ++place) within_run |= 1U << order[place];
  const Traversal runs(across, other_bits > kExtentLaneBits ? kExtentLaneBits : 0, within_run);
  const Operand first = Writer::integer(Kind::I64, 0);

  const int lanes = 1 << runs.lane_bits;
  const Operands none = {w.splat(Writer::integer(Kind::I64, -1), lanes), w.splat(first, lanes)};
  const auto widen = [&](const Operand& run, const Operands& so_far) -> Operands {
    const Operand start = Elements(k, runs.at(run, first)).at(pointer, runs.index);
    if (runs.outer_count == 1) return {start, start};
    return {w.intrinsic("umin", {so_far[0], start}), w.intrinsic("umax", {so_far[1], start})};
  };
  const Operands starts = w.counted(runs.outer_count, none, widen);
  const Operand lowest = w.fold_lanes("umin", starts[0]);
  const Operand highest = w.fold_lanes("umax", starts[1]);
  const int64_t run_bytes = int64_t{element_bytes(k, access)} << run_bits;
  return {lowest, w.intrinsic("uadd.sat", {highest, Writer::integer(Kind::I64, run_bytes)})};
}

Operand may_overwrite(Lowering& k, const Op& store, const ir::Values& loads) {
  Writer& w = k.writer;
  const Operands written = extent(k, store);
  Operand any = Writer::integer(Kind::I1, 0);
  for (const Value load : loads) {
    const Operands read = extent(k, k.definition(load));
    const Operand starts_before = w.compare("icmp ult", read[0], written[1]);
    const Operand ends_after = w.compare("icmp ult", written[0], read[1]);
    any = w.binary("or", any, w.binary("and", starts_before, ends_after));
  }
  return any;
}

/// The alignment from which the store may bypass the caches, if it may at all.
std::optional<int> streaming_alignment(const Lowering& k, const Op& store, const Sweep& sweep) {
  const int lane_bytes = element_bytes(k, store) << sweep.traversal().lane_bits;
  // Streamed stores are not ordered with others, and are slow to read back.
  analysis::Accesses others = k.order.of_program();
  others.writes = 0;
  const bool is_private = analysis::may_outlast(k.order.of(store), others);
  if (!k.target.is_x86() || lane_bytes < kNarrowestStream || !is_private) {
    return std::nullopt;
  }
  const std::optional<int> axis = contiguous_axis(k, store);
  if (!axis) return std::nullopt;
  const int64_t length = int64_t{1} << contiguous_bits(k, store, *axis);
  // Streaming only those rows that happen to be aligned is slower than streaming none.
  if (k.facts[store.operands[0]].divisibility_of_runs(*axis, length) < kNarrowestStream) {
    return std::nullopt;
  }
  const int64_t run = length * element_bytes(k, store);
  if (run >= kLongRun) return kNarrowestStream;
  const bool whole_lines = run >= kCacheLine && k.target.vector_bytes == kCacheLine;
  return whole_lines && lane_bytes >= kCacheLine ? std::optional(kCacheLine) : std::nullopt;
}

/// It is very slow to write one line both past the caches and into them, as the masked end of a
/// row would if its vectors straddled lines.
Operand has_clean_edge(Lowering& k, const Op& store) {
  Writer& w = k.writer;
  Elements elements(k, {});
  const size_t bits = k.type(store.operands[0]).index_bits();
  const Operand start = elements.at(store.operands[0], Index(bits));
  const Operand aligned = w.compare("icmp eq", w.binary("and", start, kCacheLine - 1), 0);
  const Operand last_is_on = elements.at(store.operands[1], Index(bits, {IndexBit::Source::One}));
  return w.binary("or", aligned, last_is_on);
}

}  // namespace

void lower_store(Lowering& k, const Op& store) {
  Writer& w = k.writer;
  const Value value = store.operands[2];
  const ir::Type type = k.type(value);
  const std::optional<int> axis = contiguous_axis(k, store);
  Sweep sweep(k, {.values = {value},
                  .store = &store,
                  .order = axis ? axis_first(type, *axis) : row_major(type)});
  const Index& index = sweep.index();

  // The loads come before the store in the program, but are interleaved with it here. If their
  // memory overlaps, the loop stores to scratch memory, and a second one passes the results on.
  const bool has_loads = !sweep.loads().empty();
  const Operand overlaps =
      has_loads ? may_overwrite(k, store, sweep.loads()) : Writer::integer(Kind::I1, 0);
  const Tile held = k.scratch.allocate(type, sweep.order());
  const std::optional<int> alignment = streaming_alignment(k, store, sweep);
  Operand streams = Writer::integer(Kind::I1, 0);
  if (alignment) {
    streams = report_output(k, type.size() * element_bytes(k, store));
    streams = w.binary("and", streams, w.binary("xor", overlaps, 1));
    streams = w.binary("and", streams, has_clean_edge(k, store));
  }

  k.prefetcher.observe(k, store, streams);

  k.scratch.begin_phase();
  sweep.run([&](Elements& elements) {
    // A row is often far shorter than its block, and nothing need be computed for the rest.
    const Operand is_wanted = sweep.keeps_tiles()
                                  ? Writer::integer(Kind::I1, 1)
                                  : Lanes(k, elements).may_be_true(store.operands[1], index);
    w.skip_unless(is_wanted, [&] {
      const Operand result = elements.at(value, index);
      Access access(k, store, elements, index);
      if (has_loads) access.divert(overlaps, k.scratch.address(held, index, elements.step()));
      if (alignment) access.stream(streams, *alignment);
      access.store(result);
    });
  });
  k.scratch.begin_phase();
  w.when(overlaps, Writer::Odds::Unlikely, [&] {
    sweep.traversal().run(w, [&](const Step& step) {
      Elements elements(k, step);
      Access(k, store, elements, index).store(k.scratch.read(held, index, step));
    });
  });
}

}  // namespace despina::cpu
