#include "gpu/schedule/rasterise.h"

#include <utility>

namespace despina::gpu {

using namespace ir;

namespace {

Values grouped_ids(Folder& out, int group, Value number, Value width, Value height) {
  const Value first = out.binary(Opcode::And, out.binary(Opcode::DivU, number, height), -group);
  const Value within = out.binary(Opcode::Sub, number, out.binary(Opcode::Mul, first, height));
  const Value members = out.binary(Opcode::MinS, out.binary(Opcode::Sub, width, first), group);
  const Value x = out.binary(Opcode::Add, first, out.binary(Opcode::RemU, within, members));
  return {x, out.binary(Opcode::DivU, within, members)};
}

}  // namespace

std::array<Value, 2> rasterised(Folder& out, const Tuning& tuning, std::array<Value, 2> ids,
                                std::array<Value, 2> sizes) {
  // A larger plane's numbers might not fit.
  constexpr int kLongestSide = 1 << 15;
  const auto [width, height] = sizes;
  const Value fits =
      out.compare(Predicate::Le, out.binary(Opcode::MaxS, width, height), kLongestSide);
  const Value gains =
      out.compare(Predicate::Ge, width, std::exchange(out.function().raster_width, 0));
  Op choice{.code = Opcode::If, .operands = {out.binary(Opcode::And, fits, gains)}};
  out.open_region(Folder::RegionKind::Branch);
  const Value number = out.binary(Opcode::Add, out.binary(Opcode::Mul, ids[1], width), ids[0]);
  choice.regions.push_back(
      out.close_region(grouped_ids(out, tuning.raster_group, number, width, height)));
  out.open_region(Folder::RegionKind::Branch);
  choice.regions.push_back(out.close_region({ids[0], ids[1]}));
  const Values placed = out.add(std::move(choice), out.types_of(ids));
  // The analyses could not tell that neither is negative.
  return {out.binary(Opcode::MaxS, placed[0], 0), out.binary(Opcode::MaxS, placed[1], 0)};
}

}  // namespace despina::gpu
