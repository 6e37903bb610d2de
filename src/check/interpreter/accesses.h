#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "check/interpreter/faults.h"
#include "check/interpreter/tiles.h"

namespace despina::check::interpreter {

inline uint64_t read_memory(uint64_t address, size_t bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, reinterpret_cast<const void*>(address), bytes);  // NOLINT(*-int-to-ptr)
  return bits;
}

inline void write_memory(uint64_t address, size_t bytes, uint64_t bits) {
  std::memcpy(reinterpret_cast<void*>(address), &bits, bytes);  // NOLINT(*-int-to-ptr)
}

/// What can be told of a load, store or atomic without running it.
struct Site {
  const ir::Op* op = nullptr;
  size_t bytes = 0;
  /// The parameters that its pointer may derive from.
  std::vector<size_t> origins;
  /// Whether the pointer may instead come from memory or from an integer.
  bool foreign = false;
  /// Whether the program looks at what others have done: a volatile load, or an atomic whose result
  /// is used. Only such an access can order it after them.
  bool listens = false;
  bool in_while = false;

  bool is_atomic() const { return op->code != ir::Opcode::Load && op->code != ir::Opcode::Store; }
  bool writes() const { return op->code != ir::Opcode::Load; }
};

using Sites = std::unordered_map<const ir::Op*, Site>;

Sites find_sites(const ir::Function& function);

/// Tests accesses against the storage of the arguments that they derive from.
class Bounds {
 public:
  Bounds(const ir::Function& function, const HostLaunch& launch, Faults& faults)
      : function_(function), launch_(launch), faults_(faults) {}

  /// Reports lanes that stray. Returns `mask`, or if they were only warned of, a mask without them.
  ConstElements check(ProgramNumber program, const Site& site, ConstElements pointers,
                      ConstElements mask);

  /// "element 6 of 'x'", counted from the argument's own address.
  std::string element(const Site& site, uint64_t address) const;

 private:
  Storage storage(size_t parameter) const;
  bool allows(const Site& site, uint64_t address);
  bool is_mapped(uint64_t address);
  size_t nearest_origin(const Site& site, uint64_t address) const;
  std::string extent(const Site& site, uint64_t address) const;

  const ir::Function& function_;
  const HostLaunch& launch_;
  Faults& faults_;
  std::vector<uint64_t> narrowed_mask_;
  std::unordered_set<uint64_t> mapped_pages_;
};

}  // namespace despina::check::interpreter
