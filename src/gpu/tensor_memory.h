#pragma once

#include <vector>

#include "gpu/layouts.h"

// How tiles lie in tensor memory, which has 128 lanes of 32-bit words.
//
// A matrix has a lane for each row, and each further 128 rows take further columns. One of 64 rows
// takes the first 16 lanes of each 32. Scales take 32 lanes, and are repeated in the other three
// quarters: a word has four neighbours along K, and the next column the rows 32 further on.
//
// An author takes whole columns instead, as stages of i32[128], and lays windows over them.

namespace despina::gpu {

constexpr int kTmemColumns = 512;
/// An address counts lanes in these.
constexpr uint32_t kTmemLane = 1 << 16;
constexpr uint32_t kTmemWordBytes = 4;

/// A buffer of this type, and each stage of its matrices, starts at a multiple of so many columns.
int tmem_alignment(const ir::Type& tmem);

/// For a type of tensor memory: how far apart its stages lie, and what they all take.
int stage_columns(const ir::Type& tmem);
int columns_of(const ir::Type& tmem);

/// What hardware gives a program that needs so many.
int granted_columns(int64_t needed);

/// Where a matrix's elements lie, from its address. An offset counts bytes: it is four times what
/// is added to the address, plus the place within the word there.
struct TmemOffsets {
  /// Of a TmemAlloc's stages, or of a TmemWindow.
  TmemOffsets(const ir::Function& function, const ir::Op& definition);

  uint32_t bytes(uint32_t index) const;
  uint32_t words(uint32_t index) const { return bytes(index) / kTmemWordBytes; }
  /// The flat bit that has this offset, or kNoBit.
  int bit_at(uint32_t offset) const;

  std::vector<uint32_t> of_bits;
};

/// Whether so many warps can share a tile there, with no copies.
bool suits_tensor_memory(Block block);

/// The layout in which threads load and store such a tile.
Layout tmem_layout(Block block, const ir::Type& tmem, ir::TmemSpread spread);
/// That of a TmemLoad or a TmemStore.
Layout tmem_layout(const ir::Function& function, const ir::Op& access);

/// The columns that a function of Scheduled IR or Thread IR takes.
int reserved_columns(const ir::Function& function);

}  // namespace despina::gpu
