#pragma once

#include <functional>

#include "gpu/distribute/value_table.h"
#include "gpu/tensor_memory.h"

// The instructions of tensor memory, and of the products that sum there. Every access stands
// between the two fences, so any barrier or mbarrier orders it.

namespace despina::gpu {

/// Returns false, and emits nothing, for any other operation. Commits are with the mbarriers.
bool lower_tensor_memory(ThreadBuilder& out, ValueTable& values, const ir::Op& op);

struct TmemMatrix {
  ir::Type type;
  ir::Value address;
  TmemOffsets offsets;
};

/// Only tensor memory of several stages needs `stage`.
TmemMatrix matrix_in_tensor_memory(ThreadBuilder& out, const ValueTable& values, ir::Value tmem,
                                   ir::Value stage = {});

void sync_tensor_memory(ThreadBuilder& out, ir::TmemSync kind);

/// For the warps whose numbers have none of these bits, which count threads.
void in_warps_without(ThreadBuilder& out, uint32_t thread_bits, const std::function<void()>& emit);

void load_from_tensor_memory(ThreadBuilder& out, ValueTable& values, const ir::Op& load);
void store_to_tensor_memory(ThreadBuilder& out, const ValueTable& values, const ir::Op& store);

// Each of these is for one warp.

/// A TmemMma.
void start_planned_product(ThreadBuilder& out, ValueTable& values, const ir::Op& op);
/// A TmemMultiply, and a TmemCopy.
void start_authored_product(ThreadBuilder& out, ValueTable& values, const ir::Op& op,
                            ir::Value elected);
void start_copy_to_tensor_memory(ThreadBuilder& out, ValueTable& values, const ir::Op& op,
                                 ir::Value elected);

}  // namespace despina::gpu
