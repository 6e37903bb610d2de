#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "analysis/pointer_roots.h"
#include "despina/ir/function.h"
#include "despina/options.h"
#include "emit/amdgpu/metadata.h"
#include "emit/amdgpu/text.h"
#include "target/target.h"

namespace despina::emit::gcn {

using Operands = std::vector<Operand>;
using Values = std::span<const ir::Value>;

/// The one array that holds every shared buffer.
constexpr std::string_view kSharedMemory = "@despina.shared";

/// One kernel, while its instructions are being written.
class Kernel {
 public:
  Kernel(const ir::Function& function, const Target& target, const Options& options);

  ir::Scalar scalar(ir::Value value) const { return function.scalar(value); }
  Type type(ir::Value value) const { return type_of(scalar(value)); }

  // A value that is an element of a vector is taken out at each use, so these may write.
  Operand in(ir::Value value);
  Operands in(Values values);
  /// The values as one vector, unless there is just one.
  Operand joined(Values values);

  /// An i32 that holds the byte, and which of its bytes that is.
  std::pair<Operand, int> word_of_byte(ir::Value value);

  void bind(ir::Value value, Operand operand) { bindings_[value.id] = {operand}; }
  void bind(Values values, const Operands& operands);
  /// The reverse of `joined`.
  void bind_elements(Values values, Operand vector);

  Operand fresh(Type type) { return {type, Operand::Kind::Register, registers_++}; }

  /// Writes an instruction, with a format as Text takes it.
  template <typename... Pieces>
  void line(std::string_view format, const Pieces&... pieces) {
    body.add("  ");
    body.add(format, pieces...);
    body.add("#\n", location_);
  }

  /// Writes an instruction that has a result.
  template <typename... Pieces>
  Operand compute(Type type, std::string_view format, const Pieces&... pieces) {
    const Operand result = fresh(type);
    body.add("  $ = ", result);
    body.add(format, pieces...);
    body.add("#\n", location_);
    return result;
  }

  /// Such as "zext" or "bitcast"; nothing if the type is already `to`.
  Operand cast(std::string_view instruction, Operand operand, Type to);
  Operand select(Operand condition, Operand a, Operand b);
  /// Declares the function as well. A result of "void" gives no operand.
  Operand call(Type result, std::string_view name, const Operands& arguments = {},
               std::string_view attachments = "");
  /// A pointer to the bytes, with a zero after them.
  Operand string(const std::string& bytes);
  /// A global pointer to as many zeros as one access may take.
  Operand zeros();

  int new_block() { return blocks_++; }
  int block() const { return block_; }
  void start(int block);
  void jump(int block) { line("br label %b#", block); }
  void branch(Operand condition, int if_true, int if_false);
  /// Writes what `write` writes so that it runs only where the condition is true.
  void when(Operand condition, const std::function<void()>& write);

  void locate(ir::Location location);

  std::string declarations() const;

  const ir::Function& function;
  const Target& target;
  const Options& options;
  const analysis::PointerRoots roots;
  const std::vector<int> uses;
  Text body;
  Metadata metadata;
  Operands buffers;  ///< The descriptor of each parameter that has one.

 private:
  struct Binding {
    Operand whole;
    int element = -1;
  };

  std::vector<Binding> bindings_;
  int registers_ = 0;
  int blocks_ = 1;
  int block_ = 0;
  ir::Location located_ = ir::Location::Unknown;
  std::string_view location_;
  std::map<std::string, std::string, std::less<>> functions_;
  std::map<std::string, size_t> strings_;
  bool has_zeros_ = false;
};

void write_region(Kernel& kernel, const ir::Region& region);

Operand write_elementwise(Kernel& kernel, const ir::Op& op);
/// Pack, Unpack, ConvertPair, or OnPairs for f16.
void write_packed(Kernel& kernel, const ir::Op& op);
/// Calls one of LLVM's overloaded functions, such as "fma", on operands of the result's type.
Operand call_overloaded(Kernel& kernel, std::string_view name, const Operands& operands);

/// "fp8" for e4m3, and "bf8" for e5m2.
std::string_view name_of_fp8(ir::Scalar scalar);
/// Rounds one f32 or two to bf16 or an 8-bit float, and gives the bits.
Operand write_narrowing(Kernel& kernel, Values singles, ir::Scalar to);
Operand write_widening(Kernel& kernel, ir::Value fp8);
Operand write_widening_to_bf16(Kernel& kernel, const ir::Op& op);

Operand write_library_call(Kernel& kernel, const ir::Op& op);

struct BufferAddress {
  Operand descriptor;
  Operand offset;
};
/// At the kernel's start. If branches had their own, LLVM would merge them into one that may differ
/// between lanes, and make a loop of each access.
void describe_buffers(Kernel& kernel);
/// The number of the parameter that the pointer comes from, if a buffer can stand for that.
std::optional<size_t> near_parameter(const Kernel& kernel, ir::Value pointer);
bool is_in_authored_buffer(const Kernel& kernel, ir::Value pointer, int64_t constant);
/// For such a pointer, the place `constant` bytes past it, or none if the predicate is false.
std::optional<BufferAddress> buffer_address(Kernel& kernel, ir::Value pointer, int64_t constant,
                                            ir::Value predicate);

/// Whether it touches memory under a branch on its second operand.
bool is_masked_access(const Kernel& kernel, const ir::Op& op);
/// Writes such operations, which share their predicate and use none of each other's results.
void write_masked_accesses(Kernel& kernel, std::span<const ir::Op* const> accesses);
void write_load_global(Kernel& kernel, const ir::Op& op);
/// For a StoreGlobal that is no masked access.
void write_buffer_store(Kernel& kernel, const ir::Op& op);
void write_load_shared(Kernel& kernel, const ir::Op& op);
void write_load_transposed(Kernel& kernel, const ir::Op& op);
Operand shared_pointer(Kernel& kernel, Operand address, int64_t offset);
/// CpAsync, CpCommit or CpWait.
void write_copy(Kernel& kernel, const ir::Op& op);
/// Barrier, SyncWarp or Fence.
void write_ordering(Kernel& kernel, const ir::Op& op);

Operand write_thread_id(Kernel& kernel);
Operand write_clock(Kernel& kernel);
Operand write_grid_query(Kernel& kernel, const ir::Op& op);
Operand write_shuffle(Kernel& kernel, const ir::Op& op);
void write_wave_mma(Kernel& kernel, const ir::Op& op);

void write_assembly(Kernel& kernel, const ir::Op& op);
void write_advice(Kernel& kernel, const ir::Op& op);
/// BufferPtr or InBuffer, for a use that is no instruction on a buffer.
Operand write_buffer_arithmetic(Kernel& kernel, const ir::Op& op);

void write_diagnostic(Kernel& kernel, const ir::Op& op);

}  // namespace despina::emit::gcn
