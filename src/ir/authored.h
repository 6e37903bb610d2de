#pragma once

#include <span>
#include <vector>

#include "despina/ir/function.h"

// Scheduled IR as Gluon's front end writes it. Its author has chosen the instructions, copies and
// waits, names layouts by Pin, and arranges shared memory as windows on untyped words. The passes
// then only infer the remaining layouts, allocate, and place barriers and fences.

namespace despina::ir {

/// The size of one of a Kind::Words. Their address is as aligned as their total size, up to 1024.
constexpr int kWordsBytes = 8;

/// The flat bit of each thread bit, and then a Layout's fragment.
enum PinAttribute : uint8_t {
  kPinThreads = 0,
  kPinFragment = kMaxThreadBits,
  kPinConverts = kPinFragment + 2,  ///< The operand is meant to have another layout.
};

/// After these come the offset of each flat bit, and then two numbers for each Padding. An element
/// lies at the exclusive or of the slice and its bits' offsets, padded. All count bytes.
enum WindowAttribute : uint8_t {
  kWindowSlice,
  kWindowWidest,  ///< Of an access that is aligned wherever the offsets allow it.
  kWindowOffsets,
};

/// Init and Arrive count arrivals, and Expect bytes; Expect arrives too. Track has each thread
/// arrive once its copies have landed, and with a count of 1 those arrivals are further ones. All
/// but Wait and Track are done by one thread. Commit arrives once the role's TmemMultiply and
/// TmemCopy so far have ended. Bring counts bytes that threads have stored.
enum class SignalKind : uint8_t { Init, Invalidate, Arrive, Expect, Wait, Track, Commit, Bring };

/// An operand in shared memory has three numbers of bytes: a swizzled row's, and the leading and
/// stride offsets of its descriptor.
enum MultiplyAttribute : uint8_t {
  kMultiplyInstruction,
  kMultiplyCoarseLimit,  ///< As Dot's.
  kMultiplyMostColumns,  ///< Of one wgmma.
  kMultiplyA,
  kMultiplyB = kMultiplyA + 3,
};

/// A matrix core reads no shared memory, and has these in the same places.
enum WaveMultiplyAttribute : uint8_t {
  kMultiplySize = kMultiplyA,  ///< Rows and columns of one instruction.
  kMultiplySums,               ///< A lane sums runs of so many columns.
  kMultiplyRun,                ///< How much of K a lane should give one instruction.
  kMultiplyFormats,            ///< With block scales, a's Microformat and then b's.
};

/// A Multiply has so many operands before any scales.
constexpr size_t kMultiplyOperands = 4;

enum TmemMultiplyOperand : uint8_t { kTmemRuns = kTmemSums + 1, kTmemWindowScales = kTmemRuns + 2 };

/// The factors have a byte for each element along K, but in the kinds MxF4 and NvF4. Their
/// descriptors are as a Multiply's.
enum TmemMultiplyAttribute : uint8_t {
  kTmemKind,
  kTmemFormats,
  kTmemRows = kTmemFormats + 2,  ///< Of one instruction, as are the columns.
  kTmemInstructionColumns,
  kTmemDescriptorA,
  kTmemDescriptorB = kTmemDescriptorA + 3,
};

/// So many bytes follow every 2^shift.
struct Padding {
  int shift = 0;
  int bytes = 0;
};

int64_t padded(int64_t offset, std::span<const Padding> paddings);

Layout pinned_layout(const Op& pin, const Type& tile);

std::span<const int64_t> offsets_of(const Function& function, const Op& window);
std::vector<Padding> paddings_of(const Function& function, const Op& window);

inline bool is_window(Opcode code) {
  return code == Opcode::Window || code == Opcode::TmemWindow;
}

/// The Window that a view is a stage of, or null for any other value.
const Op* window_of(const std::vector<const Op*>& definitions, Value view);

/// Whether a BoxDescribe or a TensorDescribe has the fields of its map, from this operand on.
bool describes_map(const Function& function, const Op& op, size_t base);

/// How many rows one instruction gathers or scatters.
constexpr int kRowsInCopy = 4;

/// The tile of a BoxLoad that gathers or a BoxStore that scatters; none for any other operation.
Value rows_of(const Function& function, const Op& op);

/// Whether a TensorLoad gathers or a TensorStore scatters.
bool copies_rows(const Function& function, const Op& op);

/// Whether it is a Signal, a BoxLoad or the like that one thread does for its role.
bool is_by_leader(const Op& op);

}  // namespace despina::ir
