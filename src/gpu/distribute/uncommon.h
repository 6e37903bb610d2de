#pragma once

#include "gpu/distribute/convert.h"

// The instructions of operations that few kernels use. Operands are all in `layout`.

namespace despina::gpu {

/// `source` is a tile of `source_type` in `source_layout`; the indices are a tile of `type`.
ir::Values gather(ThreadBuilder& out, const ir::Values& source, ir::Type source_type,
                  const Layout& source_layout, const ir::Values& indices, ir::Type type,
                  const Layout& layout, int axis);

/// Returns the counts of `bins` in `bins_layout`.
ir::Values histogram(ThreadBuilder& out, const ir::Values& values, const ir::Values& masks,
                     const Layout& layout, ir::Type bins, const Layout& bins_layout);

void print(ThreadBuilder& out, const ir::Op& op, const Bundle& tiles, ir::Type type,
           const Layout& layout);

Bundle inline_assembly(ThreadBuilder& out, const ir::Op& op, const Bundle& tiles,
                       const std::vector<ir::Scalar>& results, const Layout& layout);

}  // namespace despina::gpu
