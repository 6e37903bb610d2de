#include "cpu/lower/program.h"

#include <algorithm>
#include <utility>

#include "cpu/lower.h"
#include "cpu/lower/access.h"
#include "cpu/lower/collective.h"
#include "cpu/lower/idle.h"
#include "cpu/lower/legalise.h"
#include "cpu/lower/memory.h"
#include "cpu/lower/services.h"
#include "cpu/lower/single_round.h"
#include "cpu/lower/sweep.h"
#include "opt/optimise.h"

// Walks a kernel's operations in order, and lowers its control flow.

namespace despina::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Region;
using ir::Value;
using ir::Values;
using Odds = Writer::Odds;

/// What a round of a loop costs besides the tiles in it.
constexpr int64_t kRoundWork = 16;

void lower_op(Lowering& k, const Op& op);

bool contains(const Op& outer, const std::function<bool(const Op&)>& wanted) {
  bool found = wanted(outer);
  for (const Region& region : outer.regions) {
    walk(region, [&](const Op& op) { found = found || wanted(op); });
  }
  return found;
}

/// Pending tiles may wait until after control flow that only computes scalars.
void prepare_for_control(Lowering& k, const Op& control) {
  if (k.pending.empty()) return;
  const auto touches_tiles = [&](const Op& op) {
    return std::ranges::any_of(op.operands, [&](Value value) { return k.type(value).is_tile(); });
  };
  if (has_effects(control) || contains(control, touches_tiles)) finish_pending(k);
}

/// The values that a branch or a loop passes on: scalars in registers, tiles in buffers of their
/// own.
class Carried {
 public:
  Carried(Lowering& lowering, const Op& op) : k_(lowering) {
    for (const Value result : op.results) {
      const ir::Type& type = k_.type(result);
      tiles_.push_back(type.is_tile() ? k_.scratch.allocate(type) : Tile{});
    }
  }

  /// Writes the tiles, none of which may depend on the carried ones, and returns the scalars.
  Operands assign(std::span<const Value> values) const {
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (tiles_[i]) write_tile(k_, values[i], tiles_[i]);
    }
    return scalars_of(values);
  }

  /// Likewise at the end of a loop's round. Where it can, the new tile is computed in place.
  Operands advance(std::span<const Value> values, int first_phase) const {
    std::vector<Tile> next(tiles_.size());
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (!tiles_[i]) continue;
      const Tile tile = tile_of(k_, values[i], tiles_[i].order);
      if (tile.buffer == tiles_[i].buffer) continue;
      next[i] = tile;
      if (k_.scratch.is_younger(tile, first_phase)) continue;
      // This may be another carried tile, which is about to change.
      next[i] = k_.scratch.allocate(tile.type);
      k_.scratch.copy(tile, next[i]);
    }
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (next[i] && k_.scratch.take_over(next[i], tiles_[i])) next[i] = {};
    }
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (next[i]) k_.scratch.copy(next[i], tiles_[i]);
    }
    return scalars_of(values);
  }

  /// Makes `names` stand for the carried values.
  void bind(std::span<const Value> names, const Operands& scalars) const {
    auto scalar = scalars.begin();
    for (size_t i = 0; i < tiles_.size(); ++i) {
      k_.tiles[names[i].id] = tiles_[i];
      if (!tiles_[i]) k_.scalars[names[i].id] = *scalar++;
    }
  }

  /// Keeps the tiles alive through the loop, even one that only its end or its next round reads.
  void end_loop(int first_phase) const {
    k_.scratch.begin_phase();
    for (const Tile& tile : tiles_) {
      if (tile) k_.scratch.base(tile);
    }
    k_.scratch.end_loop(first_phase);
  }

 private:
  Operands scalars_of(std::span<const Value> values) const {
    Operands scalars;
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (!tiles_[i]) scalars.push_back(k_.scalars[values[i].id]);
    }
    return scalars;
  }

  Lowering& k_;
  std::vector<Tile> tiles_;
};

/// Lowers a region and what `end` makes of its yielded values. Its pending tiles end with it.
Operands within(Lowering& k, const Region& region,
                const std::function<Operands(const Values&)>& end) {
  Values outside = std::exchange(k.pending, {});
  std::vector<const Op*> unfetched = k.prefetcher.enter(k, region);
  k.writer.sequence(region.ops.size(), [&](size_t i) { lower_op(k, region.ops[i]); });
  Operands results = end(region.yielded());
  k.prefetcher.leave(std::move(unfetched));
  k.pending = std::move(outside);
  return results;
}

void lower_if(Lowering& k, const Op& op) {
  prepare_for_control(k, op);
  const Carried results(k, op);
  const auto arm = [&](const Region& region) {
    return within(k, region, [&](const Values& yielded) { return results.assign(yielded); });
  };
  const Operands scalars = k.writer.branch(
      k.scalars[op.operands[0].id], Odds::Even, [&] { return arm(op.regions[0]); },
      [&] { return arm(op.regions[1]); });
  results.bind(op.results, scalars);
}

void lower_for(Lowering& k, const Op& op) {
  Writer& w = k.writer;
  const Region& body = op.regions[0];
  const Carried carried(k, op);
  Operands initial = carried.assign(std::span(op.operands).subspan(3));
  prepare_for_control(k, op);

  const Operand start = k.scalars[op.operands[0].id];
  const Operand stop = k.scalars[op.operands[1].id];
  const Operand step = k.scalars[op.operands[2].id];
  const bool down = op.attribute<bool>(ir::kLoopCountsDown);
  const Operand stride = down ? w.binary("sub", Writer::integer(step.kind, 0), step) : step;
  initial.push_back(start);

  const int first_phase = k.scratch.begin_phase();
  const auto round = [&](const Operands& scalars) {
    const Operand& index = scalars.back();
    const int64_t work_before = k.manifest.work;
    k.scalars[body.arguments[0].id] = index;
    carried.bind(std::span(body.arguments).subspan(1), scalars);
    Operands next = within(
        k, body, [&](const Values& yielded) { return carried.advance(yielded, first_phase); });
    report_work(k, k.manifest.work - work_before + kRoundWork);
    next.push_back(w.binary("add", index, step));
    // The distance that is left cannot overflow, as the next index might.
    const Operand left = down ? w.binary("sub", index, stop) : w.binary("sub", stop, index);
    return Writer::Round{w.compare("icmp ugt", left, stride), next};
  };
  const Operands last = w.branch(
      w.compare(down ? "icmp sgt" : "icmp slt", start, stop), Odds::Even,
      [&] { return w.repeat(initial, round); }, [&] { return initial; });
  carried.end_loop(first_phase);
  carried.bind(op.results, last);
}

void lower_while(Lowering& k, const Op& op) {
  const Carried carried(k, op);
  const Operands initial = carried.assign(op.operands);
  finish_pending(k);

  const int first_phase = k.scratch.begin_phase();
  const Operands last = k.writer.repeat(initial, [&](const Operands& scalars) {
    const int64_t work_before = k.manifest.work;
    for (const Region& region : op.regions) carried.bind(region.arguments, scalars);
    const Operand again = lower_region(k, op.regions[0])[0];
    const auto body = [&] {
      Operands next = within(k, op.regions[1], [&](const Values& yielded) {
        return carried.advance(yielded, first_phase);
      });
      report_work(k, k.manifest.work - work_before + kRoundWork);
      if (contains(op, watches_others)) report_waiting(k, is_idle(k, op, scalars, next));
      return next;
    };
    return Writer::Round{again, k.writer.branch(again, Odds::Even, body, [&] { return scalars; })};
  });
  carried.end_loop(first_phase);
  carried.bind(op.results, last);
}

/// An operation with one scalar result and no effect.
Operand scalar_result(Lowering& k, const Op& op) {
  if (op.code == Opcode::ProgramId) return program_id(op.attribute<int>(0));
  if (op.code == Opcode::NumPrograms) return num_programs(k, op.attribute<int>(0));
  if (op.code == Opcode::Clock) return call_library(k, op, {});
  if (op.code == Opcode::Load) {
    Elements elements(k, {});
    return Access(k, op, elements, {}).load();
  }
  if (is_view(op.code)) {
    Sweep sweep(k, {.values = op.operands});
    Operand only;
    sweep.run([&](Elements& elements) { only = elements.at(op.operands[0], {}); });
    return only;
  }
  Operands operands;
  for (const Value operand : op.operands) operands.push_back(k.scalars[operand.id]);
  return apply(k, op, operands);
}

/// Splitting a tile of two elements gives scalars.
void lower_scalar_split(Lowering& k, const Op& op) {
  const Tile pair = tile_of(k, op.operands[0]);
  k.scratch.begin_phase();
  k.scalars[op.results[0].id] = k.scratch.read(pair, {{IndexBit::Source::Zero}}, {});
  k.scalars[op.results[1].id] = k.scratch.read(pair, {{IndexBit::Source::One}}, {});
}

void lower_op(Lowering& k, const Op& op) {
  if (is_deferrable(k.function, op)) return defer(k, op);
  switch (op.code) {
    case Opcode::Store: return lower_store(k, op);
    case Opcode::Atomic:
    case Opcode::AtomicCas: return lower_atomic(k, op);
    case Opcode::Barrier: return finish_loads(k);
    case Opcode::Reduce: return lower_reduce(k, op);
    case Opcode::Scan: return lower_scan(k, op);
    case Opcode::Dot: return lower_dot(k, op);
    case Opcode::Gather: return lower_gather(k, op);
    case Opcode::Histogram: return lower_histogram(k, op);
    case Opcode::Split: return lower_scalar_split(k, op);
    case Opcode::If: return lower_if(k, op);
    case Opcode::For: return lower_for(k, op);
    case Opcode::While: return lower_while(k, op);
    case Opcode::Exit: return k.writer.leave(Writer::integer(Kind::I32, 0));
    case Opcode::Assert: return lower_assert(k, op);
    case Opcode::Print:
    case Opcode::PrintAs: return lower_print(k, op);
    case Opcode::Assume:
    case Opcode::Yield: return;
    case Opcode::InlineAsm:
      throw CompileError("inline assembly is PTX, which only an NVIDIA GPU can run",
                         k.function.frames(op.location));
    default:
      ensure(info(op.code).level == ir::Level::Tile || info(op.code).level == ir::Level::Both,
             "the CPU lowering takes Tile IR");
      k.scalars[op.result().id] = scalar_result(k, op);
  }
}

void load_arguments(Lowering& k) {
  Writer& w = k.writer;
  int64_t offset = 0;
  for (const Value argument : k.function.body.arguments) {
    const Kind kind = kind_of(k.function.scalar(argument));
    const Operand place = w.offset({"%arguments", Kind::Ptr}, Writer::integer(Kind::I64, offset));
    const Operand word = w.load(Kind::I64, 1, place, 8);
    k.scalars[argument.id] = w.bitcast(w.cast("trunc", word, integer_kind(bits_in(kind))), kind);
    offset += 8;
  }
}

std::string manifest_text(const Manifest& manifest) {
  const std::string bytes = manifest.encode();
  std::string text = '@' + std::string(kManifestSymbol) + " = constant [" +
                     std::to_string(bytes.size()) + " x i8] c\"";
  for (const unsigned char byte : bytes) {
    constexpr std::string_view kDigits = "0123456789ABCDEF";
    text += {'\\', kDigits[byte >> 4], kDigits[byte & 15]};
  }
  return text + "\"\n";
}

/// Whether the kernel does next to nothing between loading words and storing them.
bool only_moves_memory(const ir::Function& function) {
  constexpr int kMostOperations = 16;
  int operations = 0;
  bool is_plain = true;
  walk(function.body, [&](const Op& op) {
    const bool is_access = op.code == Opcode::Load || op.code == Opcode::Store;
    if (is_access) {
      const ir::Type& data = function.type(op.operands[2]);
      is_plain = is_plain && data.rank() <= 1 && byte_width(data.scalar()) >= 4;
    }
    is_plain = is_plain && !has(op.code, ir::Costly);
    const bool makes_tile = !op.results.empty() && function.type(op.results[0]).is_tile();
    if (makes_tile && !is_view(op.code) && op.code != Opcode::Constant) ++operations;
  });
  return is_plain && operations <= kMostOperations;
}

std::string module_text(Lowering& k) {
  const Scratch::Placement placement = k.scratch.place();
  k.manifest.parameters = std::ssize(k.function.parameters);
  const Pieces::Module module = k.writer.finish().link(placement.offsets, placement.bytes);
  k.manifest.scratch_bytes = module.scratch_bytes;
  std::string text = "target triple = \"" + std::string(k.target.triple) + "\"\n\n";
  text += module.functions;
  text += manifest_text(k.manifest) + k.writer.declarations();
  // Registers as wide as a cache line stream more slowly, by up to a third on Zen 4.
  const std::string width = only_moves_memory(k.function) ? "\"256\"" : "\"512\"";
  return text + "attributes #0 = { nounwind \"no-builtins\" \"min-legal-vector-width\"=" + width +
         " \"prefer-vector-width\"=" + width + " }\n";
}

}  // namespace

Operands lower_region(Lowering& k, const Region& region) {
  return within(k, region, [&](const Values& yielded) {
    Operands scalars;
    for (const Value value : yielded) scalars.push_back(k.scalars[value.id]);
    return scalars;
  });
}

std::string emit_llvm(const ir::Function& function, const Options& options, const Target& target) {
  ir::Function legal = function;
  const bool split = add_single_round_paths(legal);
  if (legalise(legal) || split) opt::optimise(legal);
  Lowering k(legal, options, target);
  load_arguments(k);
  lower_region(k, legal.body);
  return module_text(k);
}

}  // namespace despina::cpu
