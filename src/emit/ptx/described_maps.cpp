#include "emit/ptx/described_maps.h"

#include <algorithm>
#include <array>
#include <bit>

#include "analysis/memory_order.h"
#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;
using ir::TensorMap;

constexpr int kMapBytes = 128;
constexpr int kChunkBytes = 16;
/// More than any GPU has. Past so many, a program would wait until another has ended.
constexpr int kMostMultiprocessors = 256;

/// As many as can be resident, so that no program waits for a slot.
int slots_for_each_multiprocessor(const ir::Function& function) {
  constexpr int kMostPrograms = 32;
  constexpr int kMostThreads = 2048;
  constexpr int kMostSharedBytes = 512 * 1024;
  int roles = 1;
  ir::walk(function.body, [&](const Op& op) { roles += op.code == Opcode::MeetRole ? 1 : 0; });
  const int programs = std::min({kMostPrograms, kMostThreads / function.threads,
                                 std::max(kMostSharedBytes / function.shared_bytes(), 1)});
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(programs * roles)));
}

Operand claim_address(Kernel& kernel) {
  const Operand claims = kernel.compute(Width::B64, "mov.u64", "$claims");
  return kernel.compute(Width::B64, "mad.wide.u32", kernel.described_maps.slot, 4, claims);
}

/// The search starts among the slots of its multiprocessor, where it seldom meets another.
void claim_slot(Kernel& kernel) {
  constexpr int kMostWarps = 64;
  const DescribedMaps& state = kernel.described_maps;
  const int retry = kernel.new_label();
  const int end = kernel.new_label();
  const Operand is_claimed = kernel.compute(Width::Predicate, "setp.ge.s32", state.slot, 0);
  kernel.line("@# bra $L#", is_claimed, end);
  const int each = state.slot_count / kMostMultiprocessors;
  const Operand multiprocessor = kernel.compute(Width::B32, "mov.u32", "%smid");
  const Operand warp = kernel.compute(Width::B32, "mov.u32", "%warpid");
  kernel.line("mul.lo.u32 #,#,#", warp, warp, each);
  kernel.line("div.u32 #,#,#", warp, warp, kMostWarps);
  kernel.line("mad.lo.u32 #,#,#,#", state.slot, multiprocessor, each, warp);
  kernel.place(retry);
  kernel.line("add.u32 #,#,1", state.slot, state.slot);
  kernel.line("and.b32 #,#,#", state.slot, state.slot, state.slot_count - 1);
  const Address claim{claim_address(kernel)};
  const Operand old = kernel.compute(Width::B32, "atom.acquire.gpu.global.exch.b32", claim, 1);
  kernel.line("@# bra $L#", kernel.compute(Width::Predicate, "setp.ne.b32", old, 0), retry);
  kernel.place(end);
}

/// Until TMA has read the maps of this thread's earlier copies.
void await_readers(Kernel& kernel) {
  kernel.line("cp.async.bulk.commit_group");
  kernel.line("cp.async.bulk.wait_group.read 0");
}

/// Hardware would drop the low bits of the base or a stride, and so copy other bytes. An empty
/// tensor may have any; it becomes one element at `spare`.
void check_fields(Kernel& kernel, const TensorMap& map, Operands& fields, Operand spare) {
  const size_t rank = map.axes.size();
  const int64_t stride_bits = (int64_t{1} << 40) - map.alignment();
  Operand least = fields[1];
  Operand stray = kernel.compute(Width::B64, "and.b64", fields[0], map.alignment() - 1);
  if (map.format == TensorMap::Format::PaddedFp4) {
    const Operand rest =
        kernel.compute(Width::B32, "and.b32", fields[1], TensorMap::kPaddedRow - 1);
    const Operand wide = kernel.compute(Width::B64, "cvt.u64.u32", rest);
    stray = kernel.compute(Width::B64, "or.b64", stray, wide);
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    least = kernel.compute(Width::B32, "min.s32", least, fields[1 + axis]);
    fields[1 + axis] = kernel.compute(Width::B32, "max.s32", fields[1 + axis], 1);
    if (axis == 0) continue;
    const Operand own = kernel.compute(Width::B64, "and.b64", fields[rank + axis], ~stride_bits);
    stray = kernel.compute(Width::B64, "or.b64", stray, own);
  }
  const Operand has_elements = kernel.compute(Width::Predicate, "setp.gt.s32", least, 0);
  kernel.line("@# trap",
              kernel.compute(Width::Predicate, "setp.ne.and.b64", stray, 0, has_elements));
  fields[0] = kernel.compute(Width::B64, "selp.b64", fields[0], spare, has_elements);
}

/// As `tensormap.replace` numbers them.
int element_code(const TensorMap& map) {
  // For each format, by the size of an element.
  constexpr std::array<std::array<int, 4>, 6> kCodes = {
      {{0, 1, 2, 4}, {0, 1, 3, 5}, {0, 6, 7, 9}, {0, 10, 2, 4}, {0, 1, 11, 4}, {14}}};
  const int size = std::countr_zero(static_cast<unsigned>(map.element_bytes));
  return kCodes.at(static_cast<size_t>(map.format)).at(size);
}

/// Each field's change reads and writes the map, which would be slow in global memory.
void build_in_shared(Kernel& kernel, const TensorMap& map, const Operands& fields, Address at) {
  const Operands zeros(4, kernel.in_register(Operand::integer(0)));
  for (int byte = 0; byte < kMapBytes; byte += kChunkBytes) {
    kernel.line("st.shared.v4.b32 #,#", Address{at.base, at.offset + byte}, zeros);
  }
  const auto replace = [&](std::string_view field, int bits, const auto&... values) {
    kernel.body.add("tensormap.replace.tile.#.shared::cta.b1024.b# #", field, bits, at);
    (kernel.body.add(",#", values), ...);
    kernel.body.append(";\n");
  };
  const size_t rank = map.axes.size();
  replace("global_address", 64, fields[0]);
  replace("rank", 32, rank - 1);
  for (size_t axis = 0; axis < rank; ++axis) {
    replace("box_dim", 32, axis, map.axes[axis].box);
    replace("global_dim", 32, axis, fields[1 + axis]);
    replace("element_stride", 32, axis, 1);
    if (axis != 0) replace("global_stride", 64, axis - 1, fields[rank + axis]);
  }
  replace("elemtype", 32, element_code(map));
  replace("interleave_layout", 32, 0);
  replace("swizzle_mode", 32, std::bit_width(static_cast<unsigned>(map.swizzle_bytes) / 32));
  replace("fill_mode", 32, map.pads_with_nan ? 1 : 0);
}

void publish(Kernel& kernel, Address built, Operand place) {
  await_readers(kernel);
  for (int byte = 0; byte < kMapBytes; byte += kChunkBytes) {
    Operands words(4);
    for (Operand& word : words) word = kernel.registers.fresh(Width::B32);
    kernel.line("ld.shared.v4.b32 #,#", words, Address{built.base, built.offset + byte});
    kernel.line("st.v4.b32 #,#", Address{place, byte}, words);
  }
  kernel.line("fence.proxy.tensormap::generic.release.gpu");
  kernel.line("fence.proxy.tensormap::generic.acquire.gpu #,#", Address{place}, kMapBytes);
  // Some assemblers let the next copy pass that fence.
  await_readers(kernel);
}

/// A thread that ended there would keep its slot for good, and later launches would wait for it.
void refuse_exits_in_assembly(const ir::Function& function) {
  ir::walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::InlineAsm || !analysis::names_any(op, {"exit", "ret"})) return;
    throw CompileError(
        "assembly cannot end a thread in a kernel that builds its own descriptors; use `return`",
        function.frames(op.location));
  });
}

}  // namespace

void declare_described_maps(Kernel& kernel) {
  DescribedMaps& state = kernel.described_maps;
  const auto cleared = [&](Width width, int value) {
    const Operand fresh = kernel.registers.fresh(width);
    kernel.preamble.add("mov.# #,#;\n", name_of(width), fresh, value);
    return fresh;
  };
  ir::walk(kernel.function.body, [&](const Op& op) {
    if (op.code != Opcode::TensorDescribe || state.maps.contains(op.attribute(2))) return;
    DescribedMaps::Memory memory{static_cast<int>(state.maps.size()), cleared(Width::Predicate, 0)};
    const uint32_t varying = kernel.function.tensor_maps[op.attribute(2)].varying;
    for (const ir::Value field : std::span(op.operands).subspan(2)) {
      const bool varies = (varying >> memory.fields.size() & 1) != 0;
      memory.fields.push_back(varies ? cleared(width_of(kernel.scalar(field)), 0) : Operand{});
    }
    state.maps[op.attribute(2)] = std::move(memory);
  });
  if (state.maps.empty()) return;
  refuse_exits_in_assembly(kernel.function);
  kernel.dialect.use(kDescribedMaps);
  state.slot = cleared(Width::B32, -1);
  state.slot_count = kMostMultiprocessors * slots_for_each_multiprocessor(kernel.function);
  kernel.declarations.add(".global .align 4 .b32 $claims[#];\n", state.slot_count);
  kernel.declarations.add(".global .align # .b8 $maps[#];\n", kMapBytes,
                          state.slot_count * state.maps.size() * kMapBytes);
}

void write_description(Kernel& kernel, const Op& op) {
  const Operand predicate = kernel.in(op.operands[1]);
  if (is_false(predicate)) return;
  const TensorMap& map = kernel.function.tensor_maps[op.attribute(2)];
  const DescribedMaps::Memory& memory = kernel.described_maps.maps.at(op.attribute(2));
  Operands fields = kernel.in_registers(std::span(op.operands).subspan(2));
  const Operand is_new = kernel.compute(Width::Predicate, "not.pred", memory.is_written);
  for (size_t i = 0; i < fields.size(); ++i) {
    if (!memory.fields[i]) continue;
    kernel.line("setp.ne.or.# #,#,#,#", name_of(fields[i].width), is_new, fields[i],
                memory.fields[i], is_new);
  }
  if (predicate.is_register()) kernel.line("and.pred #,#,#", is_new, is_new, predicate);
  const int end = kernel.new_label();
  kernel.line("@!# bra $L#", is_new, end);
  kernel.line("mov.pred #,1", memory.is_written);
  for (size_t i = 0; i < fields.size(); ++i) {
    if (memory.fields[i]) kernel.move(memory.fields[i], fields[i]);
  }
  claim_slot(kernel);
  const Operand place = described_map_address(kernel, op.attribute(2));
  const Address built = kernel.address(op.operands[0], op.attribute(1));
  check_fields(kernel, map, fields, place);
  build_in_shared(kernel, map, fields, built);
  publish(kernel, built, place);
  kernel.place(end);
}

Operand described_map_address(Kernel& kernel, int64_t map) {
  const DescribedMaps& state = kernel.described_maps;
  const auto found = state.maps.find(map);
  if (found == state.maps.end()) throw CompileError("a copy uses a map that nothing describes");
  const Operand address = kernel.compute(Width::B64, "cvta.global.u64", "$maps");
  kernel.line("mad.wide.u32 #,#,#,#", address, state.slot, state.maps.size() * kMapBytes, address);
  kernel.line("add.u64 #,#,#", address, address, found->second.place * kMapBytes);
  return address;
}

void release_described_maps(Kernel& kernel) {
  if (kernel.described_maps.maps.empty()) return;
  const int end = kernel.new_label();
  const Operand slot = kernel.described_maps.slot;
  kernel.line("@# bra $L#", kernel.compute(Width::Predicate, "setp.lt.s32", slot, 0), end);
  await_readers(kernel);
  kernel.line("st.release.gpu.global.b32 #,0", Address{claim_address(kernel)});
  kernel.place(end);
}

}  // namespace despina::emit::nvptx
