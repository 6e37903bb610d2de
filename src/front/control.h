#pragma once

#include "front/program.h"

// Operations with regions. A region is built first and closed; what it yields is named only when
// its operation is made, because that depends on what the other regions did.

namespace despina::front {

/// Returns the region's arguments, which have the types of `like`.
Tensors open_region(Program& program, const Tensors& like);
RegionId close_region(Program& program);
/// Moves a region's operations into the open one.
void inline_region(Program& program, RegionId region);

/// A scalar int1 that is true if `tensor`, of one element, is not zero.
Tensor as_condition(Program& program, Tensor tensor);

Tensors make_if(Program& program, Tensor condition, RegionId then_region,
                const Tensors& then_values, RegionId else_region, const Tensors& else_values);

/// The start, stop and step in the signed type that the loop counts in, then a value of the type
/// that the kernel sees its index in.
Tensors loop_bounds(Program& program, Tensor start, Tensor stop, Tensor step);

/// `attributes` are those of For. A value that the body leaves alone is not carried.
Tensors make_for(Program& program, const Tensors& bounds, const Shape& attributes, RegionId body,
                 const Tensors& initial, const Tensors& next);
/// The body need not have arguments for the last of the carried values.
Tensors make_while(Program& program, RegionId test, Tensor condition, RegionId body,
                   const Tensors& initial, const Tensors& next);

Tensors make_reduce(Program& program, const Tensors& inputs, int64_t axis, RegionId combine,
                    const Tensors& combined);
Tensors make_scan(Program& program, const Tensors& inputs, int64_t axis, bool reverse,
                  RegionId combine, const Tensors& combined);

/// Applies a region that works on scalars to each element of `inputs`, which have one shape.
Tensors map_region(Program& program, const Tensors& inputs, RegionId region,
                   const Tensors& outputs);

}  // namespace despina::front
