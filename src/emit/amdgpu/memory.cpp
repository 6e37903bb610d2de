// Global memory and the local data share, and what orders accesses to them.

#include <algorithm>
#include <array>

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

using ir::CacheHint;
using ir::Op;
using ir::Opcode;
using ir::Ordering;
using ir::Scope;

Values words_of(const Op& op) {
  return Values(op.operands).subspan(2);
}

size_t bytes_of(const Kernel& kernel, Values words) {
  return words.size() * ir::byte_width(kernel.scalar(words.front()));
}

Operand offset_by(Kernel& kernel, Operand pointer, Operand bytes) {
  if (bytes.is_constant() && bytes.number == 0) return pointer;
  return kernel.compute(pointer.type, "getelementptr i8, #, #", pointer, bytes);
}

Operand global_pointer(Kernel& kernel, const Op& op) {
  return offset_by(kernel, kernel.in(op.operands[0]), Operand::constant("i64", op.attribute(0)));
}

Operand shared_pointer_of(Kernel& kernel, const Op& op) {
  return shared_pointer(kernel, kernel.in(op.operands[0]), op.attribute(1));
}

/// Asks the caches not to keep the line.
constexpr std::string_view kStreaming = ", !nontemporal !{i32 1}";

bool is_volatile(const Op& load) {
  return load.attribute<bool>(3) || load.attribute<CacheHint>(1) == CacheHint::Cv;
}

bool streams(const Op& load) {
  const auto hint = load.attribute<CacheHint>(1);
  return hint == CacheHint::Cs || hint == CacheHint::Cg;
}

Operand load_global(Kernel& kernel, const Op& op, Operand pointer) {
  const Type type = vector_of(kernel.scalar(op.result()), op.results.size());
  return kernel.compute(type, "load ##, #, align ##", is_volatile(op) ? "volatile " : "", type,
                        pointer, bytes_of(kernel, op.results), streams(op) ? kStreaming : "");
}

/// What a buffer's instructions take so many bytes as.
struct BufferData {
  Type type;
  std::string suffix;
};

BufferData buffer_data(size_t bytes) {
  const size_t count = std::max<size_t>(bytes / 4, 1);
  const ir::Scalar part = ir::integer_of_width(static_cast<int>(8 * bytes / count));
  const std::string length = count > 1 ? "v" + std::to_string(count) : "";
  return {vector_of(part, count), length + std::string(type_of(part))};
}

bool takes_buffer(const Kernel& kernel, const Op& access, bool is_streamed) {
  if (is_in_authored_buffer(kernel, access.operands[0], access.attribute(0))) return true;
  return !is_streamed && near_parameter(kernel, access.operands[0]);
}

/// A buffer instruction's last operand. RDNA 4 gives the bit of streams another meaning.
Operand cache_policy(const Kernel& kernel, bool is_streamed) {
  constexpr int kNotTemporal = 2;
  return Operand::i32(is_streamed && kernel.target.lanes() == 64 ? kNotTemporal : 0);
}

bool stores_to_buffer(const Kernel& kernel, const Op& store) {
  return takes_buffer(kernel, store, store.attribute<CacheHint>(1) == CacheHint::Cs) &&
         kernel.scalar(store.operands[2]) != ir::Scalar::Ptr;
}

/// Lanes that are masked off read zeros from elsewhere. Under a branch, LLVM would move the first
/// use of each value in with its load, and so wait for every load before it starts the next.
Operand load_or_zeros(Kernel& kernel, const Op& op, Operand predicate) {
  const ir::Scalar word = kernel.scalar(op.result());
  const bool is_plain = takes_buffer(kernel, op, streams(op)) && word != ir::Scalar::Ptr;
  if (const auto buffer =
          is_plain ? buffer_address(kernel, op.operands[0], op.attribute(0), op.operands[1])
                   : std::nullopt) {
    const BufferData data = buffer_data(bytes_of(kernel, op.results));
    const Operand bits = kernel.call(
        data.type, "llvm.amdgcn.raw.buffer.load." + data.suffix,
        {buffer->descriptor, buffer->offset, Operand::i32(0), cache_policy(kernel, streams(op))});
    return kernel.cast("bitcast", bits, vector_of(word, op.results.size()));
  }
  Operand pointer = global_pointer(kernel, op);
  if (predicate != Operand::flag(true)) pointer = kernel.select(predicate, pointer, kernel.zeros());
  return load_global(kernel, op, pointer);
}

void store(Kernel& kernel, const Op& op) {
  const bool is_global = op.code == Opcode::StoreGlobal;
  const bool is_streamed = is_global && op.attribute<CacheHint>(1) == CacheHint::Cs;
  const Operand pointer = is_global ? global_pointer(kernel, op) : shared_pointer_of(kernel, op);
  kernel.line("store #, #, align ###", kernel.joined(words_of(op)), pointer,
              bytes_of(kernel, words_of(op)), is_streamed ? kStreaming : "",
              is_global ? "" : kernel.metadata.scope_of_accesses());
}

// ---- Atomics. An operation with an Ordering and a Scope has them as its last two attributes. ----

Ordering ordering_of(const Op& op) {
  return op.attribute<Ordering>(op.attributes.size() - 2);
}

Scope scope_of(const Op& op) {
  return static_cast<Scope>(op.attributes.back());
}

std::string order_of(const Op& op) {
  static constexpr std::array scopes = {"syncscope(\"workgroup\") ", "syncscope(\"agent\") ", ""};
  static constexpr std::array orderings = {"monotonic", "acquire", "release", "acq_rel"};
  return std::string(scopes.at(static_cast<size_t>(scope_of(op)))) +
         orderings.at(static_cast<size_t>(ordering_of(op)));
}

constexpr std::array kAtomicKinds = {"add",  "fadd", "and",  "or",   "xor", "min",
                                     "umin", "max",  "umax", "xchg", "xchg"};

Operand update_shared(Kernel& kernel, const Op& op) {
  // bf16 is an integer everywhere else.
  const bool is_bf16 = kernel.scalar(op.result()) == ir::Scalar::BF16;
  const Operand given = kernel.in(op.operands[2]);
  const Operand value = kernel.cast("bitcast", given, is_bf16 ? "bfloat" : given.type);
  const Operand old = kernel.compute(
      value.type, "atomicrmw # #, # syncscope(\"workgroup\") monotonic",
      kAtomicKinds.at(op.attribute<size_t>(2)), shared_pointer_of(kernel, op), value);
  return kernel.cast("bitcast", old, given.type);
}

Operand update(Kernel& kernel, const Op& op) {
  // Most atomic instructions do not reach memory outside the GPU. Unless it is promised that none
  // is meant, LLVM writes a loop of swaps.
  constexpr std::string_view kOnThisGpu =
      ", !amdgpu.no.fine.grained.memory !{}, !amdgpu.no.remote.memory !{}, "
      "!amdgpu.ignore.denormal.mode !{}";
  return kernel.compute(kernel.type(op.result()), "atomicrmw # #, # ##",
                        kAtomicKinds.at(op.attribute<size_t>(0)), kernel.in(op.operands[0]),
                        kernel.in(op.operands[2]), order_of(op),
                        scope_of(op) == Scope::System ? "" : kOnThisGpu);
}

Operand compare_and_swap(Kernel& kernel, const Op& op) {
  // A swap that fails writes nothing, so it cannot release.
  const bool acquires =
      ordering_of(op) == Ordering::Acquire || ordering_of(op) == Ordering::AcquireRelease;
  const Operands in = kernel.in(op.operands);
  const Type pair = in[2].type == "i32" ? "{i32, i1}" : "{i64, i1}";
  const Operand outcome = kernel.compute(pair, "cmpxchg #, #, # # #", in[0], in[2], in[3],
                                         order_of(op), acquires ? "acquire" : "monotonic");
  return kernel.compute(in[2].type, "extractvalue #, 0", outcome);
}

// ---- Masks ----

/// Gives what it reads, if anything.
Operand access(Kernel& kernel, const Op& op) {
  kernel.locate(op.location);
  switch (op.code) {
    case Opcode::LoadGlobal: return load_global(kernel, op, global_pointer(kernel, op));
    case Opcode::Atomic: return update(kernel, op);
    case Opcode::AtomicCas: return compare_and_swap(kernel, op);
    case Opcode::AtomicShared: return update_shared(kernel, op);
    case Opcode::AddShared:
      kernel.compute("i32", "atomicrmw add #, # syncscope(\"workgroup\") monotonic",
                     shared_pointer_of(kernel, op), kernel.in(op.operands[2]));
      return {};
    default: store(kernel, op); return {};
  }
}

Operand result_where_masked(Kernel& kernel, const Op& op) {
  if (op.results.empty()) return {};
  if (op.code == Opcode::LoadGlobal) return kernel.joined(words_of(op));
  return Operand::constant(kernel.type(op.result()), 0);
}

}  // namespace

bool is_masked_access(const Kernel& kernel, const Op& op) {
  switch (op.code) {
    case Opcode::LoadGlobal: return is_volatile(op);
    case Opcode::StoreGlobal: return !stores_to_buffer(kernel, op);
    case Opcode::StoreShared:
    case Opcode::AddShared:
    case Opcode::AtomicShared:
    case Opcode::Atomic:
    case Opcode::AtomicCas: return true;
    default: return false;
  }
}

void write_masked_accesses(Kernel& kernel, std::span<const Op* const> accesses) {
  const Operand predicate = kernel.in(accesses.front()->operands[1]);
  if (predicate == Operand::flag(true)) {
    for (const Op* op : accesses) kernel.bind_elements(op->results, access(kernel, *op));
    return;
  }
  Operands others;
  for (const Op* op : accesses) others.push_back(result_where_masked(kernel, *op));
  const int before = kernel.block();
  int inside = 0;
  Operands read;
  kernel.when(predicate, [&] {
    inside = kernel.block();
    for (const Op* op : accesses) read.push_back(access(kernel, *op));
  });
  for (size_t i = 0; i < accesses.size(); ++i) {
    if (!read[i]) continue;
    kernel.bind_elements(accesses[i]->results,
                         kernel.compute(read[i].type, "phi # [$, %b#], [$, %b#]", read[i].type,
                                        read[i], inside, others[i], before));
  }
}

void write_load_global(Kernel& kernel, const Op& op) {
  const Operand predicate = kernel.in(op.operands[1]);
  const bool is_masked = predicate != Operand::flag(true);
  Operand words = load_or_zeros(kernel, op, predicate);
  const auto is_zero = [&](Operand other) { return other.is_constant() && other.number == 0; };
  if (is_masked && !std::ranges::all_of(kernel.in(words_of(op)), is_zero)) {
    words = kernel.select(predicate, words, kernel.joined(words_of(op)));
  }
  kernel.bind_elements(op.results, words);
}

void write_buffer_store(Kernel& kernel, const Op& op) {
  const BufferData data = buffer_data(bytes_of(kernel, words_of(op)));
  const Operand bits = kernel.cast("bitcast", kernel.joined(words_of(op)), data.type);
  const Operand policy = cache_policy(kernel, op.attribute<CacheHint>(1) == CacheHint::Cs);
  if (const auto buffer = buffer_address(kernel, op.operands[0], op.attribute(0), op.operands[1])) {
    kernel.call("void", "llvm.amdgcn.raw.buffer.store." + data.suffix,
                {bits, buffer->descriptor, buffer->offset, Operand::i32(0), policy});
  }
}

Operand shared_pointer(Kernel& kernel, Operand address, int64_t offset) {
  constexpr Type kPointer = "ptr addrspace(3)";
  const Operand base =
      kernel.compute(kPointer, "getelementptr i8, # #, #", kPointer, kSharedMemory, address);
  return offset_by(kernel, base, Operand::i32(offset));
}

void write_load_shared(Kernel& kernel, const Op& op) {
  const Type type = vector_of(kernel.scalar(op.result()), op.results.size());
  const Operand words =
      kernel.compute(type, "load #, #, align ##", type, shared_pointer_of(kernel, op),
                     bytes_of(kernel, op.results), kernel.metadata.scope_of_accesses());
  kernel.bind_elements(op.results, words);
}

void write_load_transposed(Kernel& kernel, const Op& op) {
  if (!kernel.target.amd.transposes_reads) {
    throw CompileError(kernel.target.name() + " has no 'load.transposed'");
  }
  const bool takes_bytes = op.attribute(2) == 1;
  const Operand column = kernel.call(
      takes_bytes ? "<2 x i32>" : "<4 x i16>",
      takes_bytes ? "llvm.amdgcn.ds.read.tr8.b64.v2i32" : "llvm.amdgcn.ds.read.tr16.b64.v4i16",
      {shared_pointer_of(kernel, op)}, kernel.metadata.scope_of_accesses());
  kernel.bind_elements(op.results, kernel.cast("bitcast", column, "<2 x i32>"));
}

void write_ordering(Kernel& kernel, const Op& op) {
  if (op.code == Opcode::Fence) {
    if (ordering_of(op) != Ordering::Relaxed) kernel.line("fence #", order_of(op));
    return;
  }
  // The instructions only make lanes meet; it is the fences that wait for memory.
  const bool is_whole = op.code == Opcode::Barrier;
  // LLVM would have a work group's fence wait for every copy into shared memory as well. The waves
  // of CDNA share their cache, so a wait for shared memory is all that such a fence needs.
  const bool spares_copies = is_whole && !kernel.metadata.scope_of_copies().empty();
  const std::string_view scope = is_whole && !spares_copies ? "workgroup" : "wavefront";
  kernel.line("fence syncscope(\"#\") release", scope);
  constexpr int kSharedMemoryAlone = 0xC07F;
  if (spares_copies)
    kernel.call("void", "llvm.amdgcn.s.waitcnt", {Operand::i32(kSharedMemoryAlone)});
  kernel.call("void", is_whole ? "llvm.amdgcn.s.barrier" : "llvm.amdgcn.wave.barrier");
  kernel.line("fence syncscope(\"#\") acquire", scope);
}

}  // namespace despina::emit::gcn
