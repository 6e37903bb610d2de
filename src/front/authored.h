#pragma once

#include <string_view>

#include "front/program.h"

// The operations by which Gluon's front end writes Scheduled IR; see ir/authored.h. Words and views
// travel as tensors too. The caller has checked what the author can get wrong.

namespace despina::front {

/// Each program is so many blocks, which may multiply in pairs.
void set_cluster(Program& program, int64_t blocks, bool has_pairs);

/// Makes the kernel Scheduled IR.
void set_warps(Program& program, int64_t warps, int64_t lanes);

Tensor allocate_words(Program& program, int64_t count, std::string_view purpose);

/// The stage at `offset` of a Window with these attributes. The results are the view and then the
/// window.
Tensors view_of_words(Program& program, Tensor words, Tensor offset, DType dtype,
                      const Shape& shape, int64_t inner_axis, const Shape& attributes);

/// So many columns of tensor memory.
Tensor allocate_columns(Program& program, int64_t count);

/// A TmemWindow.
Tensor window_on_columns(Program& program, Tensor columns, Tensor offset, DType dtype,
                         const Shape& shape, const Shape& offsets);

/// Returns its number. Axes count from the innermost, whose stride is left out; strides count
/// elements. `traits` are the bytes of the swizzle, a TensorMap::Format, whether it pads with NaN,
/// whether the launch may build it, and for im2col each axis's step, lower and upper.
int64_t add_tensor_map(Program& program, Tensor base, const Tensors& extents,
                       const Tensors& strides, const Shape& box, const Shape& traits);

/// Whether the launch does not build that map, so that a BoxDescribe must come before each use.
bool is_described_map(Program& program, int64_t number);

/// Any operation without regions, with results of the types of `like`. Its text may follow the
/// mnemonic, after a space.
Tensors add_scheduled(Program& program, std::string_view mnemonic, const Tensors& operands,
                      const Shape& attributes, const Tensors& like);

/// The sums, once at most `running` wgmmas are unfinished.
Tensors wait_for_products(Program& program, const Tensors& sums, int64_t running);

/// Appends these attributes to the InlineAsm that was added last; see gpu/canonicalise/packs.h.
void place_assembly(Program& program, const Shape& attributes);

void fork_workers(Program& program, const std::vector<RegionId>& roles, const Shape& attributes);

/// Moves each allocation to the top, where all that names it can see it.
void finish_authored(ir::Function& function);

}  // namespace despina::front
