// A thread that holds all its elements of a very wide tile has so many registers that few programs
// fit, or spills. Where no element needs another, it can load, compute and store a part at a time.

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/memory_order.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/canonicalise/fuse_products.h"
#include "gpu/canonicalise/partition.h"
#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Each part repeats what is not cut, so nothing may have an effect but the stores, nor end the
/// program once a part has stored.
bool is_plain_map(const Function& function) {
  bool has_stored = false;
  bool is_plain = true;
  walk(function.body, [&](const Op& op) {
    has_stored |= op.code == Opcode::Store;
    const bool is_known = has(op.code, Elementwise) || is_view(op.code) ||
                          op.code == Opcode::Iota || op.code == Opcode::Hint ||
                          op.code == Opcode::ProgramId || op.code == Opcode::NumPrograms ||
                          op.code == Opcode::If || op.code == Opcode::Yield ||
                          op.code == Opcode::Store || op.code == Opcode::Assume;
    is_plain &= is_known || (op.code == Opcode::Load && !has_effects(op)) ||
                (op.code == Opcode::Exit && !has_stored);
  });
  return is_plain;
}

/// Whether accesses that may meet do so element by element, as in an update in place.
bool parts_lie_apart(const Function& function, const Partition& partition,
                     const std::vector<const Op*>& stores) {
  const analysis::MemoryOrder order(function);
  const analysis::AccessAnalysis facts(function);
  const auto stays_in_part = [&](const Op& store, const Op& other) {
    const Type tile = function.type(store.operands[2]);
    const auto cuts =
        other.results.empty() ? partition.cuts.end() : partition.cuts.find(other.result());
    const bool is_cut_alike =
        cuts == partition.cuts.end() || cuts->second == std::set{partition.stored_cut};
    return other.operands[0] == store.operands[0] && is_cut_alike &&
           function.type(other.operands[2]).bytes() == tile.bytes() &&
           access_shape(function, facts, store).contiguous == tile.size();
  };
  return !order.of_program().acquires && std::ranges::none_of(stores, [&](const Op* store) {
    return contains(function.body, [&](const Op& other) {
      if (!is_access(other.code) || &other == store) return false;
      const analysis::Accesses theirs = order.of(other);
      return ((theirs.reads | theirs.writes) & order.of(*store).writes) != 0 &&
             !stays_in_part(*store, other);
    });
  });
}

/// One if the tiles are narrow enough as they are.
int64_t parts_wanted(const Function& function, const Tuning& tuning, Type stored) {
  int64_t bytes = 0;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::Load) bytes += function.type(op.result()).bytes();
  });
  const int threads = function.block.threads();
  if (bytes < std::max(analysis::kWideProgramBytes, threads * tuning.wide_loaded_bytes)) return 1;
  int64_t parts = 1;
  while (bytes / parts > threads * tuning.part_loaded_bytes &&
         stored.size() / parts > threads * tuning.fewest_thread_elements) {
    parts *= 2;
  }
  return parts;
}

/// Nothing unless the function maps one row, which is too wide.
std::optional<uint32_t> cut_wanted(const Function& function, const Tuning& tuning) {
  constexpr size_t kMostStores = 16;
  if (!tuning.adjusts_warps || !is_plain_map(function)) return std::nullopt;
  const std::vector<const Op*> stores = stores_of_one_shape(function);
  if (stores.empty() || stores.size() > kMostStores) return std::nullopt;
  const Type stored = function.type(stores[0]->operands[0]);
  // Cutting one of several axes might shorten the runs of a transposed access.
  const int axis = last_long_axis(stored);
  const int64_t parts = parts_wanted(function, tuning, stored);
  if (parts == 1 || stored.dim(axis) != stored.size()) return std::nullopt;
  return cut_of_axis(stored, axis, parts);
}

}  // namespace

void loop_over_wide_tiles(Function& function, const Context& context) {
  const std::optional<uint32_t> cut = cut_wanted(function, context.tuning());
  if (!cut) return;
  // On any grid, so that all give the same bits.
  if (context.options.fp_fusion) fuse_into_sums(function, [](const Op& /*sum*/) { return true; });
  // Few programs have registers to spare, and would only wait for each part in turn.
  if (context.options.few_programs) return;
  const std::vector<const Op*> stores = stores_of_one_shape(function);
  const std::optional<Partition> partition = partition_of(function, *cut);
  if (!partition || fuses_across_views(function) || !parts_lie_apart(function, *partition, stores))
    return;
  const std::string parts = std::to_string(1 << std::popcount(*cut));
  context.remark(stores[0]->location, "tiles: worked on in " + parts + " parts, to save registers");
  loop_over_parts(function, *partition);
}

}  // namespace despina::gpu
