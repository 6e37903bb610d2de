# A wheel must install in 8 MB. Most of the code runs too seldom for its speed to show, so it is
# compiled for size, which takes off a third. What a profile of compiling or launching names is not.

add_compile_options(-Os -ffunction-sections -fdata-sections)

file(GLOB compiling
  src/analysis/access.cpp src/analysis/access_rules.cpp src/analysis/ranges.cpp
  src/emit/ptx/code.cpp src/ir/fold.cpp src/ir/folder.cpp src/ir/function.cpp src/ir/rewriter.cpp
  src/ir/type.cpp src/support/digest.cpp)
file(GLOB launching
  src/analysis/offset_bounds.cpp src/backend/cpu/kernel.cpp src/backend/cpu/pool.cpp
  src/backend/gpu_kernel.cpp src/backend/nvidia/kernel.cpp src/backend/nvidia/tensor_maps.cpp
  src/compile/variant.cpp src/ir/tensor_map.cpp src/python/runtime_arguments.cpp
  src/python/runtime_dispatcher.cpp src/python/runtime_launcher.cpp)
set_source_files_properties(${compiling} ${launching} PROPERTIES COMPILE_OPTIONS -O2)

# These evaluators only word a fault, or run once for a launch.
file(GLOB reporting
  src/check/*.cpp src/check/interpreter/diagnostics.cpp src/check/interpreter/faults.cpp
  src/check/interpreter/placement.cpp src/check/simulator/print.cpp)
set_source_files_properties(${reporting} PROPERTIES COMPILE_OPTIONS -Os)
