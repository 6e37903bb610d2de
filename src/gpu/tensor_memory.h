#pragma once

#include "gpu/layouts.h"

// How tiles lie in tensor memory, which has 128 lanes of 32-bit words.
//
// A matrix has a lane for each row, and each further 128 rows take further columns. One of 64 rows
// takes the first 16 lanes of each 32. Scales take 32 lanes, and are repeated in the other three
// quarters: a word has four neighbours along K, and the next column the rows 32 further on.

namespace despina::gpu {

constexpr int kTmemColumns = 512;
/// An address counts lanes in these.
constexpr uint32_t kTmemLane = 1 << 16;
/// Buffers and their stages start at multiples of so many columns.
constexpr int kTmemAlignment = 16;

/// For a type of tensor memory: how far apart its stages lie, and what they all take.
int stage_columns(const ir::Type& tmem);
int columns_of(const ir::Type& tmem);

/// What hardware gives a program that needs so many.
int granted_columns(int64_t needed);

/// What must be added to a stage's address to reach the word that has this element.
uint32_t tmem_offset(const ir::Type& tmem, uint32_t index);

/// Whether so many warps can share a tile there, with no copies.
bool suits_tensor_memory(Block block);

/// The layout in which threads load and store such a tile.
Layout tmem_layout(Block block, const ir::Type& tmem, ir::TmemSpread spread);
/// That of a TmemLoad or a TmemStore.
Layout tmem_layout(const ir::Function& function, const ir::Op& access);

/// The columns that a function of Scheduled IR or Thread IR takes.
int reserved_columns(const ir::Function& function);

}  // namespace despina::gpu
