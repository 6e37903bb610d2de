#include "opt/optimise.h"

namespace despina::opt {

void optimise(ir::Function& /*function*/) {}

}  // namespace despina::opt
