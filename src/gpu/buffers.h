#pragma once

#include "gpu/queries.h"
#include "ir/folder.h"

// The sizes and owners of what Scheduled IR keeps in shared memory.

namespace despina::gpu {

constexpr int kMbarrierBytes = 8;

/// Adds an Alloc, which `explain` shows on that line.
ir::Value allocate(ir::Folder& out, const ir::Type& type, ir::Location location);

/// These take the type of any Alloc.
int alignment_of(const ir::Type& allocated);
int64_t bytes_of(const ir::Type& allocated);

/// How far apart the stages of a buffer lie.
int64_t stage_bytes(const ir::Type& buffer);

/// What the function needs, once its Allocs have offsets.
int64_t shared_bytes(const ir::Function& scheduled);

/// The operation's buffer. The stage, if it names one, is the next operand.
ir::Values::const_iterator buffer_operand(const ir::Function& function, const ir::Op& op);

/// The operation that made a view, or the one that a tile was loaded through. Null for any other.
const ir::Op* view_source(const ir::Function& function, const Definitions& definitions,
                          ir::Value value);

}  // namespace despina::gpu
