// Global and shared memory, and what the threads of a program do together.

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::CacheHint;
using ir::Eviction;
using ir::Op;
using ir::Opcode;
using ir::Scalar;

/// Such as ".v4.b32".
std::string vector_type(Scalar scalar, size_t count) {
  const std::string element = ".b" + std::to_string(ir::bit_width(scalar));
  return count == 1 ? element : ".v" + std::to_string(count) + element;
}

/// One operand bare, and more in braces.
Piece vector_of(const Operands& words) {
  return words.size() == 1 ? Piece(words.front()) : Piece(words);
}

// ---- Global memory ----

/// The qualifiers of an access, and the operand that may go with them.
struct Caching {
  std::string qualifiers;
  Operand policy;
};

Caching caching(Kernel& kernel, CacheHint hint, Eviction eviction) {
  static constexpr std::array<std::string_view, 7> hints = {"",    ".ca", ".cg", ".cs",
                                                            ".cv", ".wb", ".wt"};
  Caching result{std::string(hints[static_cast<size_t>(hint)])};
  if (eviction == Eviction::Normal || !kernel.dialect.try_use(kEvictionHints)) return result;

  const std::string priority = eviction == Eviction::First ? "evict_first" : "evict_last";
  // A cache operator already says what L1 does.
  if (hint == CacheHint::None) result.qualifiers = ".L1::" + priority;
  result.qualifiers += ".L2::cache_hint";
  result.policy = kernel.eviction_policy(priority);
  return result;
}

void end_access(Kernel& kernel, const Caching& cache) {
  if (cache.policy) kernel.body.add(",#", cache.policy);
  kernel.line("");
}

void write_load_global(Kernel& kernel, const Op& op) {
  const Operand predicate = kernel.in(op.operands[1]);
  const Operands words = kernel.outs(op);
  if (predicate.is_register() || is_false(predicate)) {
    for (size_t i = 0; i < words.size(); ++i) kernel.move(words[i], kernel.in(op.operands[2 + i]));
  }
  if (is_false(predicate)) return;
  const Address address = kernel.address(op.operands[0], op.attribute(0));
  static constexpr std::array<std::string_view, 3> orders = {"", ".volatile", ".acquire.sys"};
  const bool is_volatile = op.attribute<bool>(3);
  const Caching cache =
      is_volatile ? Caching{}
                  : caching(kernel, op.attribute<CacheHint>(1), op.attribute<Eviction>(2));
  kernel.body.add("#ld#.global## #,#", Guard{predicate}, orders.at(op.attribute<size_t>(3)),
                  cache.qualifiers, vector_type(kernel.scalar(op.result()), words.size()),
                  vector_of(words), address);
  end_access(kernel, cache);
}

void write_prefetch(Kernel& kernel, const Op& op) {
  const Operand predicate = kernel.in(op.operands[1]);
  if (is_false(predicate)) return;
  const Address address = kernel.address(op.operands[0], op.attribute(0));
  kernel.line("#prefetch.global.L2 #", Guard{predicate}, address);
}

void write_store_global(Kernel& kernel, const Op& op) {
  const Operand predicate = kernel.in(op.operands[1]);
  if (is_false(predicate)) return;
  const Address address = kernel.address(op.operands[0], op.attribute(0));
  const Operands words = kernel.in_registers(std::span(op.operands).subspan(2));
  const Caching cache = caching(kernel, op.attribute<CacheHint>(1), op.attribute<Eviction>(2));
  kernel.body.add("#st.global## #,#", Guard{predicate}, cache.qualifiers,
                  vector_type(kernel.scalar(op.operands[2]), words.size()), address,
                  vector_of(words));
  end_access(kernel, cache);
}

// ---- Shared memory ----

void write_load_shared(Kernel& kernel, const Op& op) {
  const Address address = kernel.address(op.operands[0], op.attribute(1));
  const Operands words = kernel.outs(op);
  kernel.line("ld## #,#", shared_space(kernel, op.operands[0]),
              vector_type(kernel.scalar(op.result()), words.size()), vector_of(words), address);
}

void write_store_shared(Kernel& kernel, const Op& op, std::string_view instruction) {
  const Operand predicate = kernel.in(op.operands[1]);
  if (is_false(predicate)) return;
  const Address address = kernel.address(op.operands[0], op.attribute(1));
  const Operands words = kernel.in_registers(std::span(op.operands).subspan(2));
  const std::string type = op.code == Opcode::AddShared
                               ? ".u32"
                               : vector_type(kernel.scalar(op.operands[2]), words.size());
  kernel.line("### #,#", Guard{predicate}, instruction, type, address, vector_of(words));
}

void write_copy(Kernel& kernel, const Op& op) {
  const Address to = kernel.address(op.operands[0], op.attribute(1));
  const Address from = kernel.address(op.operands[1], op.attribute(2));
  const Operand extent = kernel.in(op.operands[2]);
  const int64_t bytes = op.attribute(3);
  // Only 16-byte copies can bypass L1.
  const std::string_view cache = bytes == 16 ? "cg" : "ca";
  if (kernel.scalar(op.operands[2]) == ir::Scalar::I32) {
    return kernel.line("cp.async.#.shared.global #,#,#,#", cache, to, from, bytes, extent);
  }
  if (!extent.is_register() && !is_false(extent)) {
    return kernel.line("cp.async.#.shared.global #,#,#", cache, to, from, bytes);
  }
  const Operand condition = kernel.in_register(extent);
  const Operand skip_or_size = kernel.dialect.try_use(kIgnoreSource)
                                   ? kernel.compute(Width::Predicate, "not.pred", condition)
                                   : kernel.compute(Width::B32, "selp.b32", bytes, 0, condition);
  kernel.line("cp.async.#.shared.global #,#,#,#", cache, to, from, bytes, skip_or_size);
}

void write_shuffle(Kernel& kernel, const Op& op) {
  static constexpr std::array<std::string_view, 3> modes = {"bfly", "up", "idx"};
  const int last_lane = op.attribute<ir::ShuffleKind>(0) == ir::ShuffleKind::Up ? 0 : 31;
  const Operand word = kernel.in_register(op.operands[0]);
  kernel.line("shfl.sync.#.b32 #,#,#,#,-1", modes.at(op.attribute<size_t>(0)), kernel.out(op), word,
              kernel.in(op.operands[1]), last_lane);
}

void write_election(Kernel& kernel, const Op& op) {
  if (kernel.dialect.try_use(kElect)) return kernel.line("elect.sync _|#,-1", kernel.out(op));
  const Operand lane = kernel.compute(Width::B32, "mov.u32", "%laneid");
  kernel.line("setp.eq.u32 #,#,0", kernel.out(op), lane);
}

void write_barrier(Kernel& kernel) {
  const ir::Function& function = kernel.function;
  if (function.producer_threads == 0) return kernel.line("bar.sync 0");
  kernel.line("bar.sync 0,#", function.threads - function.producer_threads);
}

}  // namespace

void write_memory_op(Kernel& kernel, const Op& op) {
  switch (op.code) {
    case Opcode::LoadGlobal: return write_load_global(kernel, op);
    case Opcode::PrefetchGlobal: return write_prefetch(kernel, op);
    case Opcode::StoreGlobal: return write_store_global(kernel, op);
    case Opcode::SharedBase:
      return kernel.line("mov.u32 #,$shared+#", kernel.out(op),
                         kernel.function.buffers.at(op.attribute<size_t>(0)).offset);
    case Opcode::LoadShared: return write_load_shared(kernel, op);
    case Opcode::StoreShared:
      return write_store_shared(kernel, op,
                                "st" + std::string(shared_space(kernel, op.operands[0])));
    case Opcode::AddShared: return write_store_shared(kernel, op, "red.shared.add");
    case Opcode::CpAsync: return write_copy(kernel, op);
    case Opcode::CpCommit: return kernel.line("cp.async.commit_group");
    case Opcode::CpWait: return kernel.line("cp.async.wait_group #", op.attribute(0));
    case Opcode::Shuffle: return write_shuffle(kernel, op);
    case Opcode::Barrier: return write_barrier(kernel);
    case Opcode::Meet: return kernel.line("bar.sync 1,#", op.attribute(0));
    case Opcode::MeetRole: return kernel.line("bar.sync #,#", op.attribute(0), op.attribute(1));
    case Opcode::SyncWarp: return kernel.line("bar.warp.sync -1");
    case Opcode::Elect: return write_election(kernel, op);
    case Opcode::FenceShared:
      kernel.dialect.use(kProxyFence);
      return kernel.line("fence.proxy.async.shared::cta");
    case Opcode::FenceGlobal:
      kernel.dialect.use(kProxyFence);
      return kernel.line("fence.proxy.async.global");
    default: internal_error("'" + std::string(ir::info(op.code).mnemonic) + "' is not Thread IR");
  }
}

}  // namespace despina::emit::nvptx
