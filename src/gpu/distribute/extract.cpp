#include "gpu/distribute/extract.h"

#include <array>
#include <utility>

#include "gpu/distribute/convert.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Halves the registers for each bit of the place that they differ in. If the place is a constant,
/// the selections fold.
Values select_registers(ThreadBuilder& out, Values tile, Layout layout, uint32_t axis_bits,
                        Value place) {
  const int shift = std::countr_zero(axis_bits);
  for (const int bit : bits_of(layout.registers & axis_bits)) {
    const Value is_set =
        out.compare(Predicate::Ne, out.binary(Opcode::And, place, mask_of(bit - shift)), 0);
    const Layout halved = layout.without(mask_of(bit));
    Values chosen(halved.register_count());
    for (uint32_t r = 0; r < chosen.size(); ++r) {
      const uint32_t index = halved.index_of(r);
      chosen[r] = out.select(is_set, tile[layout.register_of(index | mask_of(bit))],
                             tile[layout.register_of(index)]);
    }
    tile = std::move(chosen);
    layout = halved;
  }
  return tile;
}

}  // namespace

Values elements_at(ThreadBuilder& out, const Values& tile, const Layout& layout, uint32_t axis_bits,
                   Value place) {
  Values elements = select_registers(out, tile, layout, axis_bits, place);
  if ((layout.selected_by() & axis_bits) == 0) return elements;

  // The thread that holds the elements differs from this one only in the bits that the axis has.
  std::array<uint32_t, kMaxThreadBits> kept{};
  std::array<uint32_t, kMaxFlatBits> chosen{};
  for (int t = 0; t < out.block.thread_bits; ++t) {
    if ((mask_of(layout.thread[t]) & axis_bits) == 0) {
      kept[t] = mask_of(t);
    } else {
      chosen[layout.thread[t] - std::countr_zero(axis_bits)] = mask_of(t);
    }
  }
  const Value holder =
      out.binary(Opcode::Or, out.thread_sum(kept), out.sum_of_bits(place, 0, chosen));
  if ((layout.selected_by(out.block.lane_bits) & axis_bits) != 0) {
    const Value self = out.make(Opcode::ThreadId, Scalar::I32, {});
    return share_from(out, elements, layout.without(axis_bits),
                      out.compare(Predicate::Eq, self, holder));
  }
  const Value lane = out.binary(Opcode::And, holder, out.block.lanes() - 1);
  for (Value& element : elements) element = out.shuffle(ShuffleKind::Index, element, lane);
  return elements;
}

}  // namespace despina::gpu
