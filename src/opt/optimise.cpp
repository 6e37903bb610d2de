#include "opt/optimise.h"

#include "ir/trace.h"
#include "opt/passes.h"

namespace despina::opt {

std::span<const Pass> passes() {
  static constexpr Pass kPasses[] = {
      {"keep_wraps", keep_wraps},
      {"simplify", simplify},
      {"find_extractions", find_extractions},
      {"legalise_tiles", legalise_tiles},
      {"carry_offsets", carry_offsets},
      {"remove_dead_code", remove_dead_code},
  };
  return kPasses;
}

void optimise(ir::Function& function) {
  ir::after_pass("translate", function);
  for (const Pass& pass : passes()) {
    pass.run(function);
    ir::after_pass(pass.name, function);
  }
}

}  // namespace despina::opt
