#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "despina/ir/type.h"
#include "target/amd.h"
#include "target/tuning.h"

namespace despina {

namespace ir {
struct WaveProduct;
}

/// NVIDIA's registers: those of a multiprocessor, and the most that one thread can have.
constexpr int kRegisterFile = 65536;
constexpr int kMostRegisters = 255;

/// What the lowering needs to know of a GPU.
struct Target {
  int capability = 80;         ///< NVIDIA's compute capability, times ten; zero for other vendors.
  std::string_view processor;  ///< AMD's name for it, such as "gfx90a"; empty for other vendors.
  int lane_bits = 5;           ///< A warp has 2^lane_bits lanes.
  int shared_limit = 0;  ///< For one program; a multiprocessor has 1 KiB more, which each needs.
  int resident_threads = 2048;
  /// If not zero, waits at mbarriers give up so long after the program began, as self-tests need.
  int patience_ms = 0;
  int ptx_limit = 0;     ///< As `nvidia_target` takes it.
  bool warp_mma = true;  ///< Each warp has tensor cores, as mma.sync has.
  bool wide_mma = true;  ///< Those take bf16, tf32 and f64, and not just f16 and i8.
  bool load_matrix = true;
  bool async_copy = true;
  bool tma = false;            ///< It copies whole tiles of a TensorMap.
  bool wgmma = false;          ///< Four warps multiply together, from shared memory.
  bool tensor_memory = false;  ///< It has tcgen05, which sums there.
  bool tensor_memory_i8 = false;
  bool reduces_in_loads = false;  ///< From tensor memory.
  bool block_scales = false;      ///< Its best tensor cores apply them.
  int most_cluster = 1;           ///< Blocks in a cluster.
  bool multicast = false;         ///< TMA brings one tile to several of them at no extra cost.
  bool block_pairs = false;       ///< Two of them can run one tcgen05.mma.
  bool store_matrix = false;
  bool fp8_mma = false;
  AmdFeatures amd;

  const Tuning& tuning() const;
  /// The shared memory that each program may take, if so many must fit on a multiprocessor.
  int shared_budget(int programs) const;
  /// How many programs fit on a multiprocessor.
  int occupancy(int threads, int64_t registers, int64_t shared_bytes) const;

  /// How many groups of lanes share out K in a WaveMma of `size` rows. Any others hold copies.
  int wave_groups(int size) const;
  /// Whether its matrix core has the instruction that this WaveMma asks for.
  bool has_instruction(const ir::WaveProduct& product) const;
  /// Whether it has WidenToBf16 for e2m1, or else for 8-bit floats.
  bool widens_to_bf16(bool from_e2m1) const;
  /// Such as "sm_90" or "gfx90a".
  std::string name() const;
  int lanes() const { return 1 << lane_bits; }
};

/// `ptx_limit` is the newest PTX that the assembler takes, times ten, or zero for no limit.
/// Throws CompileError for a GPU older than sm_75.
Target nvidia_target(int capability, int ptx_limit = 0);

/// Throws CompileError for a processor that is not among `amd_processors`.
Target amd_target(std::string_view processor);

/// Either vendor's target, by its `name`. Throws CompileError for any other text.
Target target_named(std::string_view name);

}  // namespace despina
