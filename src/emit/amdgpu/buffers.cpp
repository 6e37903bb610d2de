// Loads and stores at a 32-bit offset from a parameter that is near.
//
// The buffer starts 2^31 bytes below the parameter, so no offset is negative, and sums that wrap in
// 32 bits still give the right one. Lanes that are masked off point past its end, where they read
// zeros and write nothing.

#include <algorithm>

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

constexpr int64_t kBelow = int64_t{1} << 31;
constexpr auto kWindowBytes = static_cast<uint32_t>(kBelow + (kBelow + ir::kNearBytes) / 2);
constexpr auto kOutOfRange = static_cast<int32_t>(0xFFFF0000);

Operand descriptor_of(Kernel& kernel, Operand pointer, int64_t below, uint32_t bytes) {
  // Words of 32 bits, at no stride. RDNA must be told to check just the offset.
  constexpr int kPlainWords = 0x00027000;
  constexpr int kChecksOffset = 0x31000000;
  constexpr int64_t kAddressBits = (int64_t{1} << 48) - 1;
  const int flags = kPlainWords | (kernel.target.lanes() == 32 ? kChecksOffset : 0);
  const Operand start =
      kernel.compute("i64", "sub #, #", kernel.cast("ptrtoint", pointer, "i64"), below);
  const Operand base = kernel.compute("i64", "and #, #", start, kAddressBits);
  const int64_t rest = int64_t{flags} << 32 | bytes;
  const Operand halves =
      kernel.compute("<2 x i64>", "insertelement <2 x i64> <i64 0, i64 #>, #, i32 0", rest, base);
  return kernel.cast("bitcast", halves, "<4 x i32>");
}

/// The conjunction, with the parts that most accesses share taken first, so that LLVM shares those.
Operand condition_of(Kernel& kernel, ir::Value predicate, const ir::Op* authored = nullptr) {
  constexpr size_t kMostParts = 8;
  ir::Values parts = {predicate};
  for (size_t i = 0; i < parts.size() && parts.size() < kMostParts;) {
    const ir::Op* both = kernel.roots.definition(parts[i]);
    if (both == nullptr || both->code != ir::Opcode::And) {
      ++i;
      continue;
    }
    parts[i] = both->operands[0];
    parts.push_back(both->operands[1]);
  }
  // The instruction itself tests whether an author's offset is in range.
  std::erase_if(parts, [&](ir::Value part) {
    const ir::Op* test = kernel.roots.definition(part);
    return authored != nullptr && test != nullptr && test->code == ir::Opcode::InBuffer &&
           test->operands[0] == authored->operands[1] && test->attributes == authored->attributes;
  });
  if (parts.empty()) return Operand::flag(true);
  std::ranges::stable_sort(parts, std::greater(),
                           [&](ir::Value part) { return kernel.uses[part.id]; });
  Operand condition = kernel.in(parts[0]);
  for (const ir::Value part : Values(parts).subspan(1)) {
    condition = kernel.compute("i1", "and #, $", condition, kernel.in(part));
  }
  return condition;
}

Operand offset_of(Kernel& kernel, ir::Value pointer, Operand parameter, int64_t constant) {
  const auto low_word = [&](Operand number) { return kernel.cast("trunc", number, "i32"); };
  Operand sum = Operand::i32(static_cast<int32_t>(kBelow + constant));
  for (const ir::Op* add = kernel.roots.definition(pointer);
       add != nullptr && add->code == ir::Opcode::AddPtr; add = kernel.roots.definition(pointer)) {
    const Operand steps = low_word(kernel.in(add->operands[1]));
    const Operand bytes =
        kernel.compute("i32", "mul #, #", steps, static_cast<int32_t>(add->attribute(0)));
    sum = kernel.compute("i32", "add #, $", sum, bytes);
    pointer = add->operands[0];
  }
  if (kernel.in(pointer) == parameter) return sum;
  const Operand carried = low_word(kernel.cast("ptrtoint", kernel.in(pointer), "i64"));
  const Operand start = low_word(kernel.cast("ptrtoint", parameter, "i64"));
  return kernel.compute("i32", "add #, $", sum, kernel.compute("i32", "sub #, $", carried, start));
}

BufferAddress authored_address(Kernel& kernel, const ir::Op& pointer, ir::Value predicate) {
  const Operand bytes =
      kernel.compute("i32", "mul #, #", kernel.in(pointer.operands[1]), pointer.attribute(0));
  const Operand offset =
      kernel.select(condition_of(kernel, predicate, &pointer), bytes, Operand::i32(INT32_MIN));
  return {descriptor_of(kernel, kernel.in(pointer.operands[0]), 0, ir::kBufferBytes), offset};
}

}  // namespace

void describe_buffers(Kernel& kernel) {
  for (const ir::Value argument : kernel.function.body.arguments) {
    const bool is_near = near_parameter(kernel, argument).has_value();
    kernel.buffers.push_back(
        is_near ? descriptor_of(kernel, kernel.in(argument), kBelow, kWindowBytes) : Operand{});
  }
}

std::optional<size_t> near_parameter(const Kernel& kernel, ir::Value pointer) {
  const std::optional<size_t> root = kernel.roots[pointer];
  const bool is_near = root && kernel.function.parameters[*root].is_near;
  return is_near && kernel.target.amd.loads_from_buffers ? root : std::nullopt;
}

bool is_in_authored_buffer(const Kernel& kernel, ir::Value pointer, int64_t constant) {
  const ir::Op* maker = kernel.roots.definition(pointer);
  return kernel.target.amd.loads_from_buffers && maker != nullptr &&
         maker->code == ir::Opcode::BufferPtr && constant == 0;
}

std::optional<BufferAddress> buffer_address(Kernel& kernel, ir::Value pointer, int64_t constant,
                                            ir::Value predicate) {
  if (is_in_authored_buffer(kernel, pointer, constant)) {
    return authored_address(kernel, *kernel.roots.definition(pointer), predicate);
  }
  const std::optional<size_t> root = near_parameter(kernel, pointer);
  if (!root) return std::nullopt;
  const Operand parameter = kernel.in(kernel.function.body.arguments[*root]);
  Operand offset = offset_of(kernel, pointer, parameter, constant);
  if (kernel.in(predicate) != Operand::flag(true)) {
    offset = kernel.select(condition_of(kernel, predicate), offset, Operand::i32(kOutOfRange));
  }
  return BufferAddress{kernel.buffers[*root], offset};
}

}  // namespace despina::emit::gcn
