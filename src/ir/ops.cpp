#include "despina/ir/ops.h"

#include <iterator>

namespace despina::ir {
namespace {

constexpr int Many = OpInfo::Many;

constexpr OpInfo kTable[] = {
#define DESPINA_OP(name, mnemonic, level, operands, results, attributes, regions, traits) \
  {mnemonic, Level::level, operands, results, attributes, regions, traits},
#include "despina/ir/ops.def"
#undef DESPINA_OP
};

}  // namespace

const int kOpcodeCount = std::size(kTable);

const OpInfo& info(Opcode code) {
  return kTable[static_cast<size_t>(code)];
}

}  // namespace despina::ir
