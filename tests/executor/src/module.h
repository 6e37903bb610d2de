#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// PTX text, parsed. All its functions share one list of instructions and one set of registers, so
// none may call itself.

namespace executor {

constexpr int kLanes = 32;
/// One bit for each lane of a warp.
using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};
/// A register of each lane. The bits past its width mean nothing.
using Lanes = std::array<uint64_t, kLanes>;
using Extent = std::array<uint32_t, 3>;

/// Hardware keeps the first bytes of shared memory for itself.
constexpr uint32_t kSharedBase = 1024;

struct Operand {
  enum class Kind : uint8_t { Register, Constant, Sink, Label, Function, List, Address };

  Kind kind = Kind::Sink;
  bool is_predicate = false;
  bool is_negated = false;
  uint32_t index = 0;
  int64_t offset = 0;
  /// Of `{a, b}`, `a|b` or `(a, b)`. Of an address, the base and then any coordinates.
  std::vector<Operand> items = {};

  bool is_list() const { return kind == Kind::List; }
  /// Of a register of 128 bits.
  Operand half(uint32_t which) const { return {.kind = kind, .index = index + which}; }
};

class Step;

/// What an instruction does, given its modifiers.
struct Behaviour {
  /// Which lanes must have come to the instruction before any runs it.
  enum class Meeting : uint8_t { None, WholeWarp, MaskInLastOperand };
  /// The assembler renames registers through a move, and wgmma checks its own.
  enum class Role : uint8_t { Plain, Move, Wgmma };

  std::function<void(Step&)> run;
  size_t least_operands = 0;
  Meeting meeting = Meeting::None;
  Role role = Role::Plain;
};

struct Instruction {
  const Behaviour* behaviour = nullptr;
  Operand guard;  ///< A sink if there is none.
  std::vector<Operand> operands;
  std::string_view mnemonic;
  int line = 0;
  int source_file = 0;
  int source_line = 0;
};

/// A kernel's lie in the launch's block of parameters, and a function's in local memory.
struct Parameter {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

struct Function {
  std::string_view name;
  bool is_defined = false;
  uint32_t start = 0;
  uint32_t end = 0;
  uint32_t return_register = 0;
  std::vector<Parameter> parameters;
  std::vector<Parameter> results;
  uint32_t parameter_bytes = 0;
  uint32_t required_threads = 0;
  uint32_t most_threads = 1024;
  uint32_t most_registers = 0;
  Extent cluster = {0, 0, 0};
};

/// A register that has its value when a thread starts: a special one, or a variable's address.
struct Preset {
  enum class Kind : uint8_t { Special, Shared, DynamicShared, Parameter };

  Kind kind;
  uint32_t target;
  std::string_view name;
  uint32_t offset = 0;
};

struct Module {
  std::string text;
  std::string_view target;  ///< Such as "sm_90a".
  std::map<std::string_view, Behaviour> behaviours;
  std::vector<Instruction> instructions;
  std::vector<Lanes> constants;
  /// Where each label leads; a table for `brx` has several places.
  std::vector<std::vector<uint32_t>> labels;
  std::deque<Function> functions;
  std::vector<Preset> presets;
  std::deque<std::vector<uint64_t>> globals;
  std::map<int, std::string_view> files;
  uint32_t registers = 0;
  uint32_t local_bytes = 0;
  uint32_t static_shared_bytes = 0;
  uint32_t dynamic_shared_alignment = 16;
  /// The register that stands for every clock, which moves on whenever it is read.
  uint32_t clock = 0;
  bool has_bulk_copies = false;

  /// Such as "'ld.shared.b32' at line 12 of the PTX (kernel.py:7)".
  std::string describe(uint32_t instruction) const;
};

/// Throws Fault for anything that it does not know.
std::unique_ptr<Module> parse(std::string text);

constexpr uint32_t aligned(uint32_t offset, uint32_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

}  // namespace executor
