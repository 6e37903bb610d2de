#pragma once

#include "despina/ir/function.h"

namespace despina::opt {

/// Folds, shares and hoists; removes branches and loops whose outcome is known; turns small pure
/// branches into selections, and `c + dot(a, b, 0)` into `dot(a, b, c)`.
void simplify(ir::Function& function);

/// Makes an Extract of a sum over `where(arange == i, x, 0)`, with the same bits.
void find_extractions(ir::Function& function);

/// Cuts each tile into pieces whose dimensions are powers of two, and spells out slices,
/// concatenations and positions. Back ends take nothing else.
void legalise_tiles(ir::Function& function);

/// Whether that has yet to be done.
bool needs_legalising(const ir::Function& function);

/// Where a loop carries a tile only to add a scalar to it, carries the scalar's total instead. The
/// tile stays a formula that can be analysed and recomputed.
void carry_offsets(ir::Function& function);

/// Removes operations, carried values and results that no effect depends on. For any level of IR.
void remove_dead_code(ir::Function& function);

/// Computes in 64 bits all that ExactOffsets names and that may not fit in 32. Other uses of those
/// values keep the 32 bits. It leaves unused operations, and simplifies nothing.
void widen_offsets(ir::Function& function);

/// Passes each term of an address that is meant to wrap through `max(term, INT32_MIN)`, which
/// nothing takes for a sum. It reads marks that `simplify` drops.
void keep_wraps(ir::Function& function);

/// Marks as unsigned all arithmetic that ExactOffsets does not name, so that checked mode lets it
/// wrap.
void mark_intended_wraps(ir::Function& function);

}  // namespace despina::opt
