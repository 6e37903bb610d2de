#include "opt/optimise.h"

#include "opt/passes.h"

namespace despina::opt {

void optimise(ir::Function& function) {
  simplify(function);
  carry_offsets(function);
  remove_dead_code(function);
}

}  // namespace despina::opt
