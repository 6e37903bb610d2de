#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "despina/ir/type.h"

namespace despina {

/// What one family of AMD's processors has. The default is nothing, as for other vendors.
struct AmdFeatures {
  enum class Fp8 : uint8_t { None, Fnuz, Ocp };

  /// For each width of operand, how many elements a lane may give one matrix instruction: a set of
  /// powers of two.
  struct Runs {
    int f64 = 0;
    int f32 = 0;
    int f16 = 0;  ///< And bf16.
    int i8 = 0;
    int fp8 = 0;
  };

  Runs runs;
  /// Both halves of a wave give its matrix core all of K, instead of sharing that out.
  bool repeats_operands = false;
  /// The 8-bit floats that its matrix core and its conversions take.
  Fp8 fp8 = Fp8::None;
  bool scales_products = false;  ///< Its matrix core takes e2m1 too, and a scale for each 32 of K.
  bool rounds_to_bf16 = false;
  bool transposes_reads = false;  ///< Of shared memory, for elements of 8 and 16 bits.
  /// A wave can copy from global memory to consecutive bytes of shared memory.
  bool copies_by_waves = false;
  /// It can load at a 32-bit offset from a base, and gives zeros for one that is out of range.
  bool loads_from_buffers = false;
  bool barriers_await_loads = false;  ///< Those from global memory.

  bool has_matrix_core() const { return runs.f16 != 0; }
  bool has_fp8(ir::Scalar scalar) const;
  /// The most elements, up to `limit`, that a lane can give one matrix instruction; or zero.
  int longest_run(ir::Scalar element, int64_t limit) const;
};

struct AmdProcessor {
  std::string_view name;
  const AmdFeatures& features;
  int lanes;
  int shared_kibibytes;
  int register_file;  ///< The 32-bit registers of each lane of a SIMD, for all its waves together.
  std::string_view oldest_rocm;
};

std::span<const AmdProcessor> amd_processors();

/// Throws CompileError if it is none of those.
const AmdProcessor& amd_processor(std::string_view name);

}  // namespace despina
