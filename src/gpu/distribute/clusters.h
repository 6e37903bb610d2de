#pragma once

#include "gpu/distribute/value_table.h"

namespace despina::gpu {

/// Returns whether it is an operation of clusters that Thread IR lacks.
bool lower_cluster_op(ThreadBuilder& out, const ValueTable& values, const ir::Op& op);

/// A pair allocates tensor memory together, which neither block may do before the other has
/// started. All warps come here, since the hardware's barrier counts them.
void await_start_of_pair(ThreadBuilder& out, const ir::Function& scheduled);

/// The address in some block of a buffer's bytes, from the offset of a remote operation.
ir::Value remote_address(ThreadBuilder& out, int buffer, ir::Value offset);

/// The i16 with a bit for each block whose rank differs from this one's only in these bits.
ir::Value blocks_differing_in(ThreadBuilder& out, ir::Value rank_bits);

/// The PipeShare of a pipe, or null.
const ir::Op* sharing_of(const ir::Function& scheduled, ir::Value pipe);

ir::Value cluster_rank(ThreadBuilder& out);

/// The same place in the even block of this one's pair.
ir::Value in_leading_block(ThreadBuilder& out, ir::Value address);

/// Whether this is that block. True if the kernel has no pairs.
ir::Value leads_pair(ThreadBuilder& out);

}  // namespace despina::gpu
