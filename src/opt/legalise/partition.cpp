#include "opt/legalise/partition.h"

#include <algorithm>
#include <bit>

namespace despina::opt::legalise {

using namespace ir;

namespace {

// Every target gets the same pieces, so these are no part of a target's tuning.

/// The shape of the smallest instruction of a tensor core.
constexpr int64_t kInstructionRows = 16;
constexpr int64_t kInstructionColumns = 8;
constexpr int64_t kInstructionDepthBytes = 32;
constexpr int64_t kLeastInstructionDepth = 8;
/// A smaller piece leaves threads idle, and costs as much as padding would.
constexpr int64_t kSmallestPiece = 128;
/// Outside products, one element in so many may be padding if that saves a piece.
constexpr int64_t kPaddingShare = 8;
/// Each piece repeats the code of its tile.
constexpr size_t kMostPiecesOfTile = 16;

int64_t rounded_up(int64_t number, int64_t multiple) {
  return (number + multiple - 1) / multiple * multiple;
}

/// The least number from `length` up that is a sum of so many powers of two.
int64_t fitted(int64_t length, int pieces) {
  while (std::popcount(static_cast<uint64_t>(length)) > pieces) length += length & -length;
  return length;
}

/// Assembly has no mask. A combining function that loads or loops might never end on padding.
bool would_show_padding(const Function& function, const Op& op) {
  if (op.code == Opcode::InlineAsm) {
    const auto may_be_address = [&](Value value) {
      return function.scalar(value) == Scalar::Ptr || function.scalar(value) == Scalar::I64;
    };
    return has_effects(op) || std::ranges::any_of(op.operands, may_be_address);
  }
  if (op.code != Opcode::Reduce && op.code != Opcode::Scan) return false;
  return std::ranges::any_of(op.regions[0].ops, [](const Op& step) {
    return step.code != Opcode::Yield && !has(step.code, Pure);
  });
}

}  // namespace

Partition partition_of(int64_t length, int64_t padded) {
  Partition partition;
  for (int64_t start = 0; start < length; start += partition.back().size) {
    const auto size = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(padded - start)));
    partition.push_back({start, size, std::min(size, length - start)});
  }
  return partition;
}

Partitions::Partitions(const Function& function) {
  walk(function.body, [&](const Op& op) { note(function, op); });
  walk(function.body, [&](const Op& op) {
    for (const Value result : op.results) limit_pieces(function.type(result));
  });
}

void Partitions::note(const Function& function, const Op& op) {
  for (const Value result : op.results) {
    const Type& type = function.type(result);
    for (const int64_t length : type.shape())
      needs_[length].across = std::max(needs_[length].across, type.size() / length);
  }
  if (would_show_padding(function, op) && !op.operands.empty()) {
    for (const int64_t length : function.type(op.operands[0]).shape())
      needs_[length].forbids_padding = true;
  }
  if (op.code != Opcode::Dot) return;
  const Type& a = function.type(op.operands[0]);
  const Type& b = function.type(op.operands[1]);
  const int last = a.rank() - 1;
  const auto require = [&](int64_t length, int64_t taken) {
    needs_[length].instruction = std::max(needs_[length].instruction, taken);
  };
  require(a.dim(last - 1), kInstructionRows);
  require(b.dim(last), kInstructionColumns);
  require(a.dim(last),
          std::max(kInstructionDepthBytes / byte_width(a.scalar()), kLeastInstructionDepth));
  if (a.rank() == 3) require(a.dim(0), 1);
}

void Partitions::limit_pieces(const Type& type) {
  while (!type.is_power_of_two()) {
    size_t total = 1;
    size_t most = 1;
    Needs* most_cut = nullptr;
    for (const int64_t length : type.shape()) {
      const size_t pieces = choose(length).size();
      total *= pieces;
      if (pieces <= most || needs_.at(length).forbids_padding) continue;
      most = pieces;
      most_cut = &needs_.at(length);
    }
    if (total <= kMostPiecesOfTile || most_cut == nullptr) return;
    most_cut->most_pieces = static_cast<int>(most) - 1;
  }
}

Partition Partitions::choose(int64_t length) const {
  const int64_t whole = fitted(length, 1);
  if (whole == length) return partition_of(length, length);
  const Needs& needs = needs_.at(length);
  if (needs.forbids_padding) return partition_of(length, length);
  const bool is_multiplied = needs.instruction != 0;
  const int64_t shortest = is_multiplied
                               ? needs.instruction
                               : fitted(rounded_up(kSmallestPiece, needs.across) / needs.across, 1);
  const int64_t least = std::min(rounded_up(length, shortest), whole);
  for (int pieces = 1; pieces < needs.most_pieces && !is_multiplied; ++pieces) {
    const int64_t padded = fitted(least, pieces);
    if ((padded - length) * kPaddingShare <= padded) return partition_of(length, padded);
  }
  return partition_of(length, fitted(least, needs.most_pieces));
}

std::vector<Partition> Partitions::of(const Type& type) const {
  std::vector<Partition> axes;
  for (const int64_t length : type.shape()) axes.push_back(choose(length));
  return axes;
}

}  // namespace despina::opt::legalise
