#include "emit/ptx/float_pairs.h"

#include <algorithm>
#include <array>

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

bool has_paired_form(std::string_view mnemonic) {
  constexpr std::array<std::string_view, 7> kMnemonics = {"add", "add.rn", "sub",   "sub.rn",
                                                          "mul", "mul.rn", "fma.rn"};
  return std::ranges::find(kMnemonics, mnemonic) != kMnemonics.end();
}

}  // namespace

void FloatPairs::note_neighbours(std::span<const Operand> words) {
  for (size_t i = 0; i + 1 < words.size(); i += 2) high_of_[words[i].value] = words[i + 1].value;
}

bool FloatPairs::can_join(const Written& next) const {
  if (next.begin != last_.end || next.mnemonic != last_.mnemonic) return false;
  if (!has_paired_form(next.mnemonic) || next.result == last_.result) return false;
  bool takes_neighbours = false;
  for (size_t i = 0; i < next.operands.size(); ++i) {
    const Operand low = last_.operands[i];
    const Operand high = next.operands[i];
    if (high == last_.result) return false;
    if (!low.is_register() || !high.is_register()) continue;
    const auto known = high_of_.find(low.value);
    takes_neighbours |= known != high_of_.end() && known->second == high.value;
  }
  return takes_neighbours;
}

void FloatPairs::write(Kernel& kernel, std::string_view mnemonic, Operand result,
                       std::span<const Operand> operands) {
  if (high_of_.empty()) return write_instruction(kernel, mnemonic, "f32", result, operands);
  Written next{
      std::string(mnemonic), result, {operands.begin(), operands.end()}, kernel.body.text().size()};
  if (!can_join(next) || !kernel.dialect.try_use(kFloatPairs)) {
    write_instruction(kernel, mnemonic, "f32", result, operands);
    next.end = kernel.body.text().size();
    last_ = std::move(next);
    return;
  }
  kernel.body.truncate(last_.begin);
  Operands pairs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const std::array words = {kernel.in_register(last_.operands[i]),
                              kernel.in_register(operands[i])};
    pairs.push_back(kernel.compute(Width::B64, "mov.b64", std::span<const Operand>(words)));
  }
  const Operand both = kernel.registers.fresh(Width::B64);
  write_instruction(kernel, mnemonic, "f32x2", both, pairs);
  kernel.line("mov.b64 {#,#},#", last_.result, result, both);
  note_neighbours(std::array{last_.result, result});
  last_ = {};
}

}  // namespace despina::emit::nvptx
