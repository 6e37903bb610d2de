#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "despina/ir/function.h"

// Which accesses to global memory may change places. Every pass that moves, repeats or hands over
// an access asks here, and is told no wherever the answer is not known.
//
// A program may run its operations in any order that can be reached by swapping neighbours for
// which `may_pass` holds. Every such order gives the values that the order of the text gives,
// whatever other programs, streams and cards do between their acquires and releases.

namespace despina::analysis {

/// A set of parts of memory, one for each bit. Two accesses with no bit in common share no byte,
/// unless both only read it.
using Places = uint64_t;
constexpr Places kAnywhere = ~Places{0};

/// What some operations may do to global memory.
struct Accesses {
  Places reads = 0;
  Places writes = 0;
  /// They may learn that others have written something: through an atomic whose result is used, a
  /// load that is volatile or polled, a Barrier or impure assembly.
  bool acquires = false;
  /// They may tell others that the accesses before them are over.
  bool releases = false;

  bool empty() const { return *this == Accesses{}; }
  Accesses& operator|=(const Accesses& other);
  friend Accesses operator|(Accesses a, const Accesses& b) { return a |= b; }
  friend bool operator==(const Accesses&, const Accesses&) = default;
};

/// Whether `later` may take effect before `earlier` has.
bool may_pass(const Accesses& later, const Accesses& earlier);

/// Whether `earlier` may still be under way throughout `later`. A wait counts too, since whoever
/// it waits for may be waiting for those accesses.
inline bool may_outlast(const Accesses& earlier, const Accesses& later) {
  return may_pass(later, earlier) && !later.acquires;
}

ir::Ordering ordering_of(const ir::Op& atomic);
bool acquires(ir::Ordering ordering);
bool releases(ir::Ordering ordering);

/// Whether the text of an InlineAsm holds one of these as a whole word.
bool names_any(const ir::Op& assembly, std::initializer_list<std::string_view> words);

/// For a function in Tile or Scheduled IR. Moving any of its operations invalidates it.
class MemoryOrder {
 public:
  explicit MemoryOrder(const ir::Function& function);

  Places places(ir::Value pointer) const { return places_[pointer.id]; }

  /// Those of the operation and of all inside it.
  Accesses of(const ir::Op& op) const { return entry(op).own; }
  Accesses of_program() const { return whole_; }

  // Those of all other operations that the same program may run before this one, or after it. That
  // takes in the whole of any loop around it. Only an operation with accesses has an answer.

  Accesses before(const ir::Op& op) const { return entry(op).before; }
  Accesses after(const ir::Op& op) const { return entry(op).after; }

  /// Whether a program may wait for another, which must then be running too.
  bool may_wait() const { return may_wait_; }
  /// Whether it may wait, or find out in which order programs ran.
  bool minds_its_schedule() const { return minds_its_schedule_; }

 private:
  struct Entry {
    Accesses own;
    Accesses before;
    Accesses after;
  };
  struct Position;
  struct Surroundings;

  const Entry& entry(const ir::Op& op) const;
  void find_places();
  Accesses survey(const ir::Region& region, Position position);
  Accesses of_plain(const ir::Op& op, const Position& position) const;
  Accesses of_assembly(const ir::Op& op) const;
  Accesses of(const ir::Region& region) const;
  void surround(const ir::Region& region, const Surroundings& outside);

  const ir::Function& function_;
  const std::vector<int> uses_;
  std::vector<Places> places_;
  std::vector<int> while_depths_;  ///< How many While enclose each value's definition.
  std::unordered_map<const ir::Op*, Entry> entries_;
  Accesses whole_;
  bool may_wait_ = false;
  bool minds_its_schedule_ = false;
};

}  // namespace despina::analysis
