#pragma once

#include <optional>

namespace despina {

/// A grid has few programs if each multiprocessor gets so many at most.
constexpr int kFewPrograms = 2;

/// The choices that shape the code of one kernel.
struct Options {
  int num_warps = 4;
  int num_stages = 3;
  int max_registers = 0;  ///< For each thread; zero leaves it to the assembler.
  bool fp_fusion = true;  ///< Whether a multiply and an add may round once.
  bool line_info = true;
  /// Whether a kernel may take tensor maps after its parameters, which only Despina's launch
  /// passes.
  bool tensor_maps = true;
  /// Whether a program that has tensor maps stays to do the work of later ones. Unset, it does if
  /// that seems to pay.
  std::optional<bool> persistent;
  /// Whether the arithmetic of addresses and masks has 64 bits, whatever types the kernel gave it.
  bool wide_offsets = false;
  /// Whether a kernel with no product may have another number of warps, where that is faster.
  bool adjust_warps = false;
  /// Whether to plan for a grid of few programs. Any grid gives the same bits either way.
  bool few_programs = false;
  /// Whether two blocks may share each program's work, which suits a grid that leaves half of the
  /// GPU idle. The bits stay the same. It takes `tensor_maps`.
  bool split_programs = false;
  /// Whether the launch also checks that the loads of products lie near their arguments, so that an
  /// AMD GPU can address them in 32 bits. It takes `tensor_maps`.
  bool near_loads = false;
  /// How many blocks share each program's tiles, where the target has clusters.
  int num_ctas = 1;
  /// At most so many neighbouring programs fetch a tile once between them. Zero leaves it to the
  /// compiler. It takes `tensor_maps`.
  int multicast = 0;
};

}  // namespace despina
