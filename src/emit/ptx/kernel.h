#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "despina/ir/function.h"
#include "despina/options.h"
#include "emit/ptx/code.h"
#include "emit/ptx/described_maps.h"
#include "emit/ptx/dialect.h"
#include "emit/ptx/float_pairs.h"
#include "emit/ptx/registers.h"

namespace despina::emit::nvptx {

struct LibraryFunction;

using Operands = std::vector<Operand>;

/// One kernel, while its instructions are being written. Our own symbols all start with '$', which
/// no Python name holds.
class Kernel {
 public:
  Kernel(const ir::Function& function, const Target& target, const Options& options);

  ir::Scalar scalar(ir::Value value) const { return function.scalar(value); }
  bool is_used(ir::Value value) const { return use_counts_[value.id] != 0; }
  /// The operation that gives this value, if it is one instruction with its only user.
  const ir::Op* fused(ir::Value value) const { return fused_[value.id]; }

  /// The operation that defines the value if it has this code, or else null.
  const ir::Op* match(ir::Value value, ir::Opcode code) const;
  /// Whether the kernel takes the high half of the product of this operation's i32 operands.
  bool is_half_of_product(const ir::Op& op) const;

  bool may_be_negation(ir::Value value) const { return negations_[value.id]; }

  /// The value as a register or an immediate.
  Operand in(ir::Value value) const { return registers[value]; }
  Operands in(std::span<const ir::Value> values) const;
  /// For the places where PTX takes no immediate.
  Operand in_register(Operand operand);
  Operand in_register(ir::Value value) { return in_register(in(value)); }
  Operands in_registers(std::span<const ir::Value> values);
  Address address(ir::Value base, int64_t offset);

  /// The register of an element-wise result. It may be an operand's, so it must be written last.
  Operand out(const ir::Op& op) { return registers.define(op.result(), Registers::Writes::Last); }
  /// Registers for all results, none of them an operand's.
  Operands outs(const ir::Op& op);

  /// Writes one instruction.
  template <typename... Pieces>
  void line(std::string_view format, const Pieces&... pieces) {
    body.add(format, pieces...);
    body.append(std::string_view(";\n"));
  }

  /// Writes "mnemonic result,operands" with a new register for the result.
  template <typename... Pieces>
  Operand compute(Width width, std::string_view mnemonic, const Pieces&... operands) {
    return compute_from(width, mnemonic, std::array<Piece, sizeof...(Pieces)>{Piece(operands)...});
  }

  /// A predicate that is always false, which the assembler cannot know.
  Operand hidden_false();
  /// The same predicate, in a form that tells the assembler nothing.
  Operand undecidable(Operand condition);

  /// Writes nothing if the two are the same.
  void move(Operand to, Operand from);

  int new_label() { return labels_++; }
  void place(int label) { body.add("$L#:\n", label); }
  /// Says which source line the next instructions come from.
  void locate(ir::Location location);
  /// A register with the L2 policy of that priority, which the kernel makes once.
  Operand eviction_policy(const std::string& priority);
  /// A register with the generic address of a C string.
  Operand string_address(const std::string& text);

  const ir::Function& function;
  const Options& options;
  Dialect dialect;

 private:
  std::vector<int> use_counts_;
  std::vector<const ir::Op*> fused_;

 public:
  Registers registers;
  /// What runs before the body, whichever part of that turns out to need it.
  Code preamble;
  Code body;
  /// What the module must declare before the kernel.
  Code declarations;
  /// Whether `.loc` has named each of the function's names as a file.
  std::vector<bool> files;
  /// The libdevice functions whose bodies are written in place of each call.
  std::map<std::string, const LibraryFunction*> spliced;
  /// The time at which waits give up, if the target has a patience.
  Operand deadline;
  FloatPairs float_pairs;
  DescribedMaps described_maps;
  bool has_group_mma = false;
  bool prints = false;
  bool asserts = false;

 private:
  Operand compute_from(Width width, std::string_view mnemonic, std::span<const Piece> operands);

  int labels_ = 0;
  ir::SourcePosition located_;
  std::map<std::string, size_t> strings_;
  std::map<std::string, Operand> policies_;
  std::vector<const ir::Op*> definitions_;
  std::vector<bool> negations_;
  std::set<std::pair<ir::Value, ir::Value>> high_products_;
};

/// The PTX type of a register that holds `scalar`, such as "s32" or "bf16".
std::string_view signed_type(ir::Scalar scalar);
std::string_view unsigned_type(ir::Scalar scalar);
std::string_view float_type(ir::Scalar scalar);

inline bool is_false(Operand predicate) {
  return predicate.is_integer() && predicate.value == 0;
}

/// Writes "mnemonic.type result,operands".
void write_instruction(Kernel& kernel, std::string_view mnemonic, std::string_view type,
                       Operand result, std::span<const Operand> operands);

// Each of these writes one family of operations.

void write_region(Kernel& kernel, const ir::Region& region);
void write_integer_op(Kernel& kernel, const ir::Op& op);
void write_float_op(Kernel& kernel, const ir::Op& op);
void write_paired_op(Kernel& kernel, const ir::Op& op);
void write_conversion(Kernel& kernel, const ir::Op& op);
void write_memory_op(Kernel& kernel, const ir::Op& op);
void write_atomic_op(Kernel& kernel, const ir::Op& op);
void write_mbarrier_op(Kernel& kernel, const ir::Op& op);
void write_tensor_op(Kernel& kernel, const ir::Op& op);
void write_matrix_op(Kernel& kernel, const ir::Op& op);
void write_tcgen05_op(Kernel& kernel, const ir::Op& op);
void write_launch_control(Kernel& kernel, const ir::Op& op);
void write_cluster_op(Kernel& kernel, const ir::Op& op);
void write_diagnostic(Kernel& kernel, const ir::Op& op);
void write_inline_assembly(Kernel& kernel, const ir::Op& op);

/// ".shared", or the space of an address that may be another block's.
std::string_view shared_space(const Kernel& kernel, ir::Value address);
/// The predicate of an operation that may have a set of blocks in its place.
Operand predicate_of(Kernel& kernel, const ir::Op& op);

/// An i1 or i8 extended to fill a 16-bit register; any other integer as it is.
Operand extended(Kernel& kernel, ir::Value value, bool is_signed);
/// Writes a float instruction such as "min.NaN" on a `type` such as "f16x2", or on sm_75 whatever
/// stands for one that it lacks.
void write_arithmetic(Kernel& kernel, std::string_view mnemonic, std::string_view type,
                      Operand result, std::span<const Operand> operands);
/// Converts an f32 to f16 or bf16.
void write_narrowing(Kernel& kernel, Operand result, Operand x, ir::Scalar to,
                     ir::Rounding rounding);
/// A float of at most 32 bits, exactly, as an f32.
Operand as_f32(Kernel& kernel, Operand operand, ir::Scalar scalar);

}  // namespace despina::emit::nvptx
