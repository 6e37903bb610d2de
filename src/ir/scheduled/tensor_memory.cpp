#include <algorithm>
#include <bit>

#include "ir/authored.h"
#include "ir/cluster.h"
#include "ir/scheduled/rules.h"

namespace despina::ir {
namespace {

constexpr int64_t kAllLanes = 128;

bool is_matrix(const Type& type) {
  return type.rank() == 2;
}

std::string_view allocation_violation(const Type& tmem) {
  const bool is_sound = is_matrix(tmem) ? tmem.dim(0) >= (tmem.holds_scales() ? 32 : 64)
                                        : tmem.dim(0) == kAllLanes && tmem.scalar() == Scalar::I32;
  return is_sound ? "" : "it takes matrices of 64 rows or more, scales of 32, or whole columns";
}

std::string_view tmem_window_violation(const Function& function, const Op& window) {
  constexpr int kLongestShift = kRankShift + kMostRankBits - 1;
  const Type& matrix = function.type(window.result());
  if (is_matrix(function.type(window.operands[0])) || !is_matrix(matrix) || matrix.count() != 1) {
    return "it makes one matrix of columns";
  }
  const auto is_offset = [](uint64_t bytes) {
    return std::has_single_bit(bytes) && bytes <= 1 << kLongestShift;
  };
  const bool are_sound = std::ssize(window.attributes) == matrix.index_bits() &&
                         std::ranges::all_of(window.attributes, is_offset);
  return are_sound ? "" : "each flat bit needs an offset";
}

std::string_view tmem_access_violation(const Function& function, const Op& op, const Type& tile) {
  const bool is_named = !op.attributes.empty() && op.attribute<TmemSpread>(0) == TmemSpread::Named;
  if (op.attributes.size() != (is_named ? kTmemThreads + kMaxThreadBits : 1)) {
    return "wrong number of attributes";
  }
  if (!is_matrix(tile)) return "it takes a matrix";
  const bool reduces = is_named && op.attribute(kTmemReduces) != 0;
  if (op.results.size() != (op.code == Opcode::TmemLoad ? 1U : 0U) + (reduces ? 1 : 0) ||
      (reduces && (tile.scalar() != Scalar::F32 || function.type(op.results.back()) != tile))) {
    return "only a load of f32 reduces, and gives a second tile";
  }
  const auto exists = [&](int64_t bit) { return bit >= kNoBit && bit < tile.index_bits(); };
  const bool are_sound =
      !is_named || std::ranges::all_of(std::span(op.attributes).subspan(kTmemThreads), exists);
  return are_sound ? "" : "it names bits that its tile lacks";
}

std::string_view tmem_multiply_violation(const Function& function, const Op& op) {
  const auto type = [&](size_t operand) { return function.type(op.operands[operand]); };
  const bool is_scaled = op.attribute<TmemKind>(kTmemKind) >= TmemKind::MxF8;
  if (op.operands.size() != kTmemWindowScales + (is_scaled ? 2U : 0U)) {
    return "wrong number of operands";
  }
  for (const Value operand : op.operands) {
    const Type& each = function.type(operand);
    if (each.kind() != Kind::Plain && !is_matrix(each)) return "it takes matrices";
  }
  const auto divides = [&](size_t attribute, int axis) {
    return op.attribute(attribute) > 0 && type(kTmemSums).dim(axis) % op.attribute(attribute) == 0;
  };
  // Once tiles are shared out, each block of a pair has half of b.
  const int64_t columns = type(kTmemSums).dim(1);
  const bool has_half = function.has_pairs && 2 * type(kTmemB).dim(1) == columns;
  const bool agree = type(kTmemA).dim(0) == type(kTmemSums).dim(0) &&
                     (type(kTmemB).dim(1) == columns || has_half) &&
                     type(kTmemA).dim(1) == type(kTmemB).dim(0) && divides(kTmemRows, 0) &&
                     divides(kTmemInstructionColumns, 1);
  return agree ? "" : "M, N or K differs";
}

std::string_view tmem_copy_violation(const Function& function, const Op& op) {
  const Type tile = function.type(op.operands[0]).as(Kind::Plain);
  const bool is_sound = tile == function.type(op.operands[1]).as(Kind::Plain) && is_matrix(tile) &&
                        (op.attribute(0) == 16 || op.attribute(0) == 32);
  return is_sound ? "" : "it copies one matrix, 16 or 32 bytes at a time";
}

}  // namespace

std::string_view tensor_memory_violation(const Function& function, const Op& op) {
  switch (op.code) {
    case Opcode::TmemAlloc: return allocation_violation(function.type(op.result()));
    case Opcode::TmemWindow: return tmem_window_violation(function, op);
    case Opcode::TmemLoad: return tmem_access_violation(function, op, function.type(op.result()));
    case Opcode::TmemStore:
      return tmem_access_violation(function, op, function.type(op.operands[0]));
    case Opcode::TmemMultiply: return tmem_multiply_violation(function, op);
    case Opcode::TmemCopy: return tmem_copy_violation(function, op);
    default: return {};
  }
}

}  // namespace despina::ir
