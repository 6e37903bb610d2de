// What the blocks of a cluster do together.

#include "emit/ptx/kernel.h"
#include "ir/cluster.h"

namespace despina::emit::nvptx {

using ir::Opcode;

std::string_view shared_space(const Kernel& kernel, ir::Value address) {
  return kernel.match(address, Opcode::MapShared) != nullptr ? ".shared::cluster" : ".shared";
}

Operand predicate_of(Kernel& kernel, const ir::Op& op) {
  const Operand given = kernel.in(op.operands[1]);
  if (!ir::is_multicast(kernel.function, op) || !given.is_register()) return given;
  return kernel.compute(Width::Predicate, "setp.ne.b16", given, 0);
}

void write_cluster_op(Kernel& kernel, const ir::Op& op) {
  kernel.dialect.use(kClusters);
  switch (op.code) {
    case Opcode::ClusterRank: return kernel.line("mov.u32 #,%cluster_ctarank", kernel.out(op));
    case Opcode::ClusterSize: return kernel.line("mov.u32 #,%cluster_nctarank", kernel.out(op));
    case Opcode::ClusterArrive:
      if (!op.attribute<bool>(0)) return kernel.line("barrier.cluster.arrive.aligned");
      kernel.line("fence.mbarrier_init.release.cluster");
      return kernel.line("barrier.cluster.arrive.relaxed.aligned");
    case Opcode::ClusterWait: return kernel.line("barrier.cluster.wait.aligned");
    default: {
      const Operands in = kernel.in_registers(op.operands);
      return kernel.line("mapa.shared::cluster.u32 #,#,#", kernel.out(op), in[0], in[1]);
    }
  }
}

}  // namespace despina::emit::nvptx
