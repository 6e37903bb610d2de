#include "emit/ptx/negations.h"

#include <algorithm>
#include <span>

#include "despina/ir/builder.h"

namespace despina::emit::nvptx {

using ir::Opcode;

std::vector<bool> possible_negations(const ir::Function& function) {
  // What loops and branches carry is not followed, and keeps this default.
  std::vector<bool> negates(function.types.size(), true);
  std::vector<bool> is_natural(function.types.size());
  for (const ir::Value parameter : function.body.arguments) negates[parameter.id] = false;

  const auto any_operand = [](const ir::Op& op, const std::vector<bool>& property) {
    return std::ranges::any_of(op.operands, [&](ir::Value value) { return property[value.id]; });
  };
  const auto may_negate = [&](const ir::Op& op) {
    switch (op.code) {
      case Opcode::Sub:
      case Opcode::Abs:
      case Opcode::DivS:
      case Opcode::RemS:
      case Opcode::RemU:
      case Opcode::LibCall:
      case Opcode::InlineAsm: return true;
      case Opcode::Mul: return !any_operand(op, is_natural) || any_operand(op, negates);
      // The emitter hides these from the assembler when they might be given a negation.
      case Opcode::MinS:
      case Opcode::MinU:
      case Opcode::MaxS:
      case Opcode::MaxU:
      case Opcode::Cmp:
      case Opcode::FCmp:
      case Opcode::LoadShared:
      case Opcode::Atomic:
      case Opcode::AtomicCas: return false;
      // A load that is always masked off gives its `other`, which follows the address and mask.
      case Opcode::LoadGlobal:
        return std::ranges::any_of(std::span(op.operands).subspan(2),
                                   [&](ir::Value other) { return negates[other.id]; });
      default: return !op.regions.empty() || any_operand(op, negates);
    }
  };

  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == Opcode::Constant) {
      const ir::Value constant = op.result();
      is_natural[constant.id] =
          ir::sign_extended(op.attribute<uint64_t>(0), function.scalar(constant)) >= 0;
    }
    const bool answer = may_negate(op);
    for (const ir::Value result : op.results) negates[result.id] = answer;
  });
  return negates;
}

}  // namespace despina::emit::nvptx
