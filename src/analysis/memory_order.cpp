#include "analysis/memory_order.h"

#include <algorithm>
#include <cctype>

#include "analysis/address_flow.h"
#include "ir/continued.h"

namespace despina::analysis {

using namespace ir;

namespace {

bool is_loop(const Op& op) {
  return op.code == Opcode::For || op.code == Opcode::While;
}

/// The pieces of one store have no order among them, as its elements have none.
size_t last_piece(const Region& region, size_t first) {
  size_t last = first;
  for (size_t i = first + 1;
       region.ops[last].code == Opcode::Store && is_continued(region.ops[last]); ++i) {
    if (region.ops[i].code == Opcode::Store) {
      last = i;
    } else if (!has(region.ops[i].code, Pure)) {
      break;
    }
  }
  return last;
}

/// PTX puts an address in brackets. AMD has its own instructions for memory, and its brackets
/// follow the colon of a modifier.
bool reaches_memory(const Op& assembly) {
  const std::string_view text = assembly.text;
  for (size_t at = text.find('['); at != text.npos; at = text.find('[', at + 1)) {
    if (at == 0 || text[at - 1] != ':') return true;
  }
  return names_any(assembly, {"fence", "membar", "global_load", "global_store", "global_atomic",
                              "flat", "buffer", "s_load", "s_store", "s_atomic"});
}

}  // namespace

bool names_any(const Op& assembly, std::initializer_list<std::string_view> words) {
  const std::string_view text = assembly.text;
  const auto is_letter = [&](size_t at) {
    return at < text.size() && std::isalpha(static_cast<unsigned char>(text[at])) != 0;
  };
  return std::ranges::any_of(words, [&](std::string_view word) {
    for (size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) {
      if (!is_letter(at - 1) && !is_letter(at + word.size())) return true;
    }
    return false;
  });
}

Accesses& Accesses::operator|=(const Accesses& other) {
  reads |= other.reads;
  writes |= other.writes;
  acquires |= other.acquires;
  releases |= other.releases;
  return *this;
}

bool may_pass(const Accesses& later, const Accesses& earlier) {
  if (later.empty() || earlier.empty()) return true;
  if (earlier.acquires || later.releases) return false;
  return (earlier.writes & (later.reads | later.writes)) == 0 &&
         (earlier.reads & later.writes) == 0;
}

Ordering ordering_of(const Op& atomic) {
  return atomic.attribute<Ordering>(atomic.code == Opcode::AtomicCas ? 0 : 1);
}

bool acquires(Ordering ordering) {
  return ordering == Ordering::Acquire || ordering == Ordering::AcquireRelease;
}

bool releases(Ordering ordering) {
  return ordering == Ordering::Release || ordering == Ordering::AcquireRelease;
}

struct MemoryOrder::Position {
  bool is_in_loop = false;
  int while_depth = 0;
};

struct MemoryOrder::Surroundings {
  Accesses before;
  Accesses after;
  bool is_in_loop = false;

  void add(const Accesses& earlier, const Accesses& later) {
    before |= is_in_loop ? earlier | later : earlier;
    after |= is_in_loop ? earlier | later : later;
  }
};

MemoryOrder::MemoryOrder(const Function& function)
    : function_(function),
      uses_(use_counts(function)),
      places_(function.types.size()),
      while_depths_(function.types.size()) {
  find_places();
  whole_ = survey(function.body, {});
  surround(function.body, {});
}

const MemoryOrder::Entry& MemoryOrder::entry(const Op& op) const {
  static constexpr Entry kNone;
  const auto found = entries_.find(&op);
  return found == entries_.end() ? kNone : found->second;
}

void MemoryOrder::find_places() {
  // The lowest bit stands for all parameters that are not apart, and for those that get no bit.
  constexpr Places kCommon = 1;
  const AddressFlow flow(function_);
  Places last = kCommon;
  for (size_t index = 0; index < function_.parameters.size(); ++index) {
    const Values values = flow.from_parameter(index);
    const bool wants_own = function_.parameters[index].is_apart && !values.empty();
    if (wants_own) last <<= 1;
    for (const Value value : values) places_[value.id] |= wants_own && last != 0 ? last : kCommon;
  }
  for (const Value value : flow.from_elsewhere()) places_[value.id] = kAnywhere;
}

Accesses MemoryOrder::survey(const Region& region, Position position) {
  for (const Value argument : region.arguments) while_depths_[argument.id] = position.while_depth;
  Accesses all;
  for (const Op& op : region.ops) {
    for (const Value result : op.results) while_depths_[result.id] = position.while_depth;
    Accesses own = of_plain(op, position);
    if (own.acquires && op.code != Opcode::Barrier) {
      minds_its_schedule_ = true;
      may_wait_ |= position.is_in_loop || (op.code == Opcode::InlineAsm && names_any(op, {"bra"}));
    }
    const Position inside{position.is_in_loop || is_loop(op),
                          position.while_depth + (op.code == Opcode::While ? 1 : 0)};
    for (const Region& inner : op.regions) own |= survey(inner, inside);
    if (!own.empty()) entries_[&op].own = own;
    all |= own;
  }
  return all;
}

Accesses MemoryOrder::of_plain(const Op& op, const Position& position) const {
  const auto reached = [&] { return places(op.operands[0]); };
  switch (op.code) {
    case Opcode::Load: {
      const Value pointer = op.operands[0];
      const bool is_polled =
          !function_.type(pointer).is_tile() && while_depths_[pointer.id] < position.while_depth;
      const bool skips_caches = op.attribute<CacheHint>(0) == CacheHint::Cv;
      return {.reads = reached(), .acquires = has_effects(op) || is_polled || skips_caches};
    }
    case Opcode::CopyAsync: return {.reads = reached()};
    case Opcode::Store: return {.writes = reached()};
    case Opcode::Atomic:
    case Opcode::AtomicCas:
      return {reached(), reached(), uses_[op.result().id] != 0, releases(ordering_of(op))};
    case Opcode::InlineAsm: return of_assembly(op);
    case Opcode::Barrier: return {.acquires = true, .releases = true};
    case Opcode::ClusterBarrier: {
      const auto ordered = op.attribute<Places>(0);
      return {ordered, ordered, ordered == kAnywhere, ordered == kAnywhere};
    }
    // These hand all that came before to TMA, or to the producer warps.
    case Opcode::Meet:
    case Opcode::FenceGlobal: return {.releases = true};
    case Opcode::TmaStore: return {.writes = kAnywhere};
    default: return {};
  }
}

Accesses MemoryOrder::of_assembly(const Op& op) const {
  const bool is_impure = has_effects(op);
  Places reached = 0;
  if (reaches_memory(op)) {
    for (const Value operand : op.operands) {
      reached |= function_.scalar(operand) == Scalar::I64 ? kAnywhere : places(operand);
    }
    if (is_impure || reached == 0) reached = kAnywhere;
  }
  return {reached, reached, is_impure, is_impure};
}

Accesses MemoryOrder::of(const Region& region) const {
  Accesses all;
  for (const Op& op : region.ops) all |= of(op);
  return all;
}

void MemoryOrder::surround(const Region& region, const Surroundings& outside) {
  std::vector<Accesses> from(region.ops.size() + 1);
  for (size_t i = region.ops.size(); i-- > 0;) from[i] = from[i + 1] | of(region.ops[i]);
  Accesses earlier;
  for (size_t i = 0; i < region.ops.size(); ++i) {
    const Op& op = region.ops[i];
    const auto found = entries_.find(&op);
    if (found == entries_.end()) continue;
    Surroundings around = outside;
    around.add(earlier, from[last_piece(region, i) + 1]);
    found->second.before = around.before;
    found->second.after = around.after;
    earlier |= found->second.own;

    around.is_in_loop |= is_loop(op) && role_of(op) != LoopRole::Grid;
    for (const Region& inner : op.regions) {
      Surroundings inside = around;
      for (const Region& other : op.regions) {
        if (&other != &inner && around.is_in_loop) inside.add(of(other), {});
      }
      surround(inner, inside);
      // Producers come first, and meet the consumers wherever they must not fall behind.
      if (op.code == Opcode::Specialise) around.add(of(inner), {});
    }
  }
}

}  // namespace despina::analysis
