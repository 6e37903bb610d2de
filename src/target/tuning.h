#pragma once

#include <cstdint>

namespace despina {

/// Every figure of the GPU lowering that bears on speed alone. Any values give right results. These
/// were measured on Hopper; tuning.cpp has what differs on other targets. A name in brackets is a
/// benchmark that the figure bears on.
struct Tuning {
  // ---- Warps, in a kernel with no loop and no product ----

  /// Whether their number may differ from the user's. It has been measured on NVIDIA's GPUs only.
  bool adjusts_warps = true;
  /// With fewer elements in each thread, too few bytes are in flight [gelu_erf].
  int64_t fewest_thread_elements = 8;
  /// A reduction spends less of its time between threads if each has so many [short_norm].
  int64_t fewest_reduced_elements = 16;
  /// Warps are halved so often at most, which bounds the loss on a grid of very few programs.
  int most_halvings = 2;
  /// Nor are they halved if each thread would then do more scalar operations than these.
  int64_t most_halved_work = 1000;
  /// A thread that does more runs out of registers, so warps are doubled.
  int64_t most_thread_work = 2000;
  /// So they are if it loads this much, since it then cannot have all of it in flight.
  int64_t crowding_loaded_bytes = 384;
  /// A thread that only maps elements, and loads this much, works on a part at a time [wide_gate].
  int64_t wide_loaded_bytes = 192;
  /// A part then has at most this much, which is plenty to have in flight.
  int64_t part_loaded_bytes = 48;

  // ---- Loops that only load and accumulate ----

  /// Whether they are unrolled or prefetched, which makes up for what ptxas does not do.
  bool hides_accumulating_loads = true;
  /// About what each thread must have in flight when a multiprocessor is full of them [column_sum].
  int64_t bytes_in_flight = 32;
  /// Scalar operations in an unrolled body. A longer one hides the wait by itself.
  int64_t most_unrolled_work = 640;
  /// More copies of a body cost more time in the assembler than they gain.
  int64_t most_unrolled_copies = 8;
  /// From so many bytes in an iteration, a thread's loads are better carried than unrolled.
  int64_t fewest_carried_bytes = 64;
  /// Beyond this, the registers that carry them cost occupancy.
  int64_t most_carried_bytes = 128;
  /// In a grid of few programs, each thread asks L2 for about so much ahead.
  int64_t prefetched_bytes = 16;

  // ---- Softmax ----

  /// Whether a scale that is only known at run time is worth a branch around a maximum. LLVM fuses
  /// and schedules nothing across one.
  bool branches_on_scales = true;

  // ---- Registers ----

  /// What a thread needs beside its tiles, for addresses, indices and descriptors.
  int64_t overhead_registers = 26;
  /// How far the estimate for a loop must stay below what a consumer gets [attention_d128].
  int64_t spare_registers = 16;
  /// What a producer keeps. It computes a few scalars, and calls nothing.
  int producer_registers = 40;
  /// The assembler refuses a wgmma whose sums leave a thread fewer than these.
  int registers_beside_sums = 32;

  // ---- Pipelines ----

  /// Fetching a tile this small ahead costs next to no shared memory, so it needs no mma to feed.
  int64_t small_tile_bytes = 2048;
  /// Outside loops, a larger operand that was computed stays in registers.
  int64_t most_staged_bytes = 32 << 10;
  /// So many indices of a gather may wait in registers for the next iteration [few_sequences].
  int64_t most_carried_indices = 256;
  /// With so many programs on a multiprocessor, another hides no more latency.
  int enough_programs = 4;
  /// Or so many, if they use no wgmma and so may have as little as one warp.
  int enough_small_programs = 8;
  /// With so many warps on a multiprocessor, a third stage beats another program [attention_paged].
  int enough_warps = 8;
  /// With so many sums in a loop, two programs of 8 warps or more never share a multiprocessor.
  int64_t crowding_sums = 24 << 10;
  /// A second program hides more than a stage beyond these does [matmul_f16_1024].
  int useful_stages = 3;
  /// A program that is alone has only its pipe to hide latency with, and so takes at least these.
  int tile_loop_stages = 4;
  /// Or these, if its loop fills the tensor cores [matmul_f16_8192].
  int deepest_stages = 12;
  /// One wgmma of so many sums keeps the tensor cores busy with no help from another program.
  int64_t filling_sums = 128 * 128;
  /// Mbarriers and small exchanges take about this much shared memory.
  int64_t other_shared_bytes = 1024;
  /// Outside pipes, wgmmas in flight may hold so much shared memory before the next is filled.
  int64_t most_unawaited_bytes = 48 << 10;
  /// With so many copies on one moving base, each is better off with its own carried address.
  int fewest_address_sharers = 3;

  /// A program is split only if it loads so much in an iteration, since small tiles suit no TMA,
  int64_t fewest_split_bytes = 16 << 10;
  /// and if each half then loads at most this share of that [narrow_grid].
  double most_loaded_share = 0.8;

  // ---- TMA ----

  /// All threads copy a tile this large in about the time that one warp takes to find its corner
  /// [attention_linear].
  int64_t modest_tile_bytes = 8192;
  /// That warp finds so many modest tiles more slowly than cp.async copies them.
  int many_tma_tiles = 3;
  /// TMA takes as long over a smaller tile as over one of this size.
  int64_t least_tma_bytes = 4096;
  /// A smaller result does not repay the barrier and the wait of a TMA store.
  int64_t fewest_stored_bytes = 8192;
  /// Nor does a smaller tile that is loaded after a main loop repay a prefetch [matmul_epilogue].
  int64_t fewest_prefetched_bytes = 8192;
  /// A tile loop keeps its pipe, and leaves room for two parts of a result of this size: one that
  /// is being stored, and another or one that is changing its layout. Loads queue behind a store in
  /// TMA, so that larger parts starve the tensor cores [matmul_f16_4096].
  int epilogue_part_bytes = 16 << 10;
  /// Costly work on so many elements after a main loop needs another program to hide it.
  int64_t large_epilogue_elements = 4096;

  // ---- Tensor memory. Nothing here has been timed. ----

  /// A thread moves at most so many words at a time, so that it can use some while others come.
  uint32_t most_tmem_words = 32;

  // ---- Rasterisation ----

  /// Whether grids are. The order in which other vendors start programs has not been measured.
  bool rasterises = true;
  /// Programs in a group, along axis 0. Eight cover a patch that is about square.
  int raster_group = 8;
  /// Over fewer rows, a wave of programs covers enough columns too, and the hardware's order is
  /// faster [matmul_f16_8192].
  int64_t fewest_raster_rows = 8192;
  /// Smaller tiles, such as scales, do not decide what L2 holds.
  int64_t fewest_raster_elements = 1024;

  // ---- Layouts and exchanges ----

  /// In a shorter row too many warps would hold a masked tail [softmax_f16_odd].
  int64_t shortest_tailed_row = 256;
  /// A thread that holds more elements of a tile has no registers left for their indices.
  int64_t largest_tailed_share = 32;
  /// Shorter rows must stay with neighbouring lanes to fill sectors, even in a scan down columns.
  int64_t shortest_serial_row = 16;
  /// Past so many shuffles, an exchange through shared memory is cheaper.
  uint32_t most_shuffles = 16;
  /// A larger exchange goes in pieces, so that it costs no occupancy [transpose_f16].
  int exchange_bytes_per_thread = 128;
  /// Partial results of other warps go into at most so many registers, and else into idle lanes.
  uint32_t most_gathered_registers = 8;
  /// Buffers up to this size never share their bytes, which saves barriers [layer_norm].
  int small_buffer_bytes = 512;
  /// What may be spent on that.
  int spare_shared_bytes = 2048;

  /// A tile that is indexed so often, or in a loop, keeps that axis in registers.
  int many_extractions = 4;
  /// Each warp holds all of one that takes no more registers, so that no index needs a barrier.
  int64_t replicated_registers = 4;
  /// A thread sums 2^n of that tile's products in one chain. Others overlap its latency.
  int chain_bits = 4;
  /// A loop that indexes by its counter is unrolled, which turns selections into renaming, if that
  /// comes to no more operations for a thread [triangular_inverse].
  int64_t most_indexed_work = 1 << 16;
  /// There, an access, a reduction or a costly function counts as so many.
  int64_t costly_work = 2;

  // ---- Instructions ----

  /// Multiply-adds in one iteration of a product's loop over K. Unrolled further, it would spill.
  int fma_products = 128;
  /// But it takes so many steps of K, as ptxas overlaps reads and sums only within an iteration.
  int least_fma_depth = 16;
  /// A thread with more scattered atomic additions does not look for lanes that collide with it, as
  /// each takes its own code for that [few_bins].
  int most_merged_atomics = 8;
  /// A shuffle costs about as much as two selections with their comparisons [fp4_by_selects].
  int fewest_table_choices = 3;
  /// A thread with fewer elements would spend as long on making the table.
  uint32_t fewest_lookups = 4;
  /// Less arithmetic than this is cheaper to interleave with other work than to branch around.
  int least_rare_work = 40;

  // ---- Clusters ----

  /// A product with so many rows goes to a pair of blocks. Each then has a whole instruction's 128
  /// rows, and fetches and reads half of the right operand. This has not been timed.
  int64_t fewest_paired_rows = 256;

  // ---- The share of a program's time for which each cause leaves the tensor cores idle. These
  // rank the plans of one kernel. They are coarse: only the order that they give was measured. ----

  struct Stalls {
    /// A program that is alone waits for its first tiles and stores its last [matmul_f16_4096].
    double ramp = 0.10;
    /// Programs that could each fill the tensor cores have short pipes, since they share the
    /// memory. Most shapes are faster with one and a deep pipe; a few lose up to 12%.
    double shared_pipes = 0.05;
    /// A persistent program has no other to hide its epilogue or the work between its products, or
    /// gets an uneven share of the work.
    double lost_overlap = 0.20;
    /// A consumer stops to work TMA, where nothing else runs meanwhile [attention_d128].
    double issue = 0.05;
    /// Producer warps take registers and issue slots. With nothing to hide they measured no faster.
    double producers = 0.01;
    /// A tile loop's pipe is shorter than shared memory allows.
    double short_pipe = 0.02;
    /// Two warp groups multiply at once, and then both do their softmax [attention_d128].
    double contention = 0.02;
    /// Loops have a stage fewer than was asked for.
    double lost_stage = 0.30;
  };
  Stalls stalls;
};

}  // namespace despina
