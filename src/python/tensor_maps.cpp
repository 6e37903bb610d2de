// Tensor maps as data, from which exports write their own launcher.

#include <nanobind/stl/vector.h>

#include "backend/nvidia/map_anchor.h"
#include "backend/nvidia/tensor_maps.h"
#include "python/bindings.h"

namespace despina::python {
namespace {

namespace nb = nanobind;

/// In postfix order: (kind, a constant or a parameter's index).
nb::list steps_of(const ir::LaunchValue& value) {
  constexpr std::array kKinds = {"constant", "parameter", "add", "sub", "mul", "min", "max"};
  nb::list steps;
  for (const auto [kind, number] : value.steps()) {
    steps.append(nb::make_tuple(kKinds.at(static_cast<size_t>(kind)), number));
  }
  return steps;
}

/// For each map: (its CUtensorMapDataType, bytes of its swizzle, whether it pads with NaN, whether
/// it is for im2col, base, [(extent, stride, box, step, lower, upper)]).
nb::list maps_of(const backend::nvidia::Code& code) {
  nb::list maps;
  for (const ir::TensorMap& map : code.tensor_maps) {
    nb::list axes;
    for (const ir::TensorMap::Axis& axis : map.axes) {
      axes.append(nb::make_tuple(steps_of(axis.extent), steps_of(axis.stride), axis.box, axis.step,
                                 axis.lower, axis.upper));
    }
    maps.append(nb::make_tuple(backend::nvidia::data_type_of(map), map.swizzle_bytes,
                               map.pads_with_nan, map.is_im2col, steps_of(map.base), axes));
  }
  return maps;
}

}  // namespace

void bind_tensor_maps(nb::module_ module) {
  module.def("tensor_maps", maps_of);
  module.def("parameter_bits", [](const backend::nvidia::Code& code) {
    std::vector<int> bits;
    for (const ir::Scalar type : code.parameter_types) bits.push_back(ir::bit_width(type));
    return bits;
  });
  module.def("map_trial", [] {
    const backend::nvidia::MapTrial trial = backend::nvidia::map_trial();
    return nb::make_tuple(trial.code, trial.arguments, trial.expected);
  });
}

}  // namespace despina::python
