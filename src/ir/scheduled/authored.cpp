#include "ir/authored.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/scheduled/rules.h"

namespace despina::ir {
namespace {

std::string_view pin_violation(const Function& function, const Op& pin) {
  if (pin.code == Opcode::Pin && !function.layouts.empty()) {
    return "it goes when tiles get their layouts";
  }
  const Type& tile = function.type(pin.result());
  const auto exists = [&](int64_t bit) { return bit >= kNoBit && bit < tile.index_bits(); };
  if (!std::ranges::all_of(std::span(pin.attributes).first(kPinConverts), exists)) {
    return "it names bits that its tile lacks";
  }
  const Layout layout = pinned_layout(pin, tile);
  const auto selectors = kMaxThreadBits - std::ranges::count(layout.thread, kNoBit);
  return std::popcount(layout.selected_by()) == selectors ? "" : "it names a bit twice";
}

std::string_view window_violation(const Function& function, const Op& window) {
  constexpr int kLongestShift = 30;
  const int64_t spare =
      std::ssize(window.attributes) - kWindowOffsets - function.type(window.result()).index_bits();
  if (spare < 0 || spare % 2 != 0) return "wrong number of attributes";
  const auto is_offset = [](int64_t bytes) { return bytes >= 0 && bytes >> kLongestShift == 0; };
  const auto is_padding = [](const Padding& padding) { return padding.shift <= kLongestShift; };
  const bool are_sound = std::ranges::all_of(window.attributes, is_offset) &&
                         std::ranges::all_of(paddings_of(function, window), is_padding);
  return are_sound ? "" : "no such offset";
}

std::string_view box_violation(const Function& function, const Op& op, size_t first_coordinate) {
  const auto map = op.attribute<size_t>(0);
  if (map >= function.tensor_maps.size()) return "no such tensor map";
  const TensorMap& used = function.tensor_maps[map];
  const size_t rank = used.axes.size();
  const bool is_whole =
      op.operands.size() == first_coordinate + used.offset_count() + rank &&
      std::cmp_equal(function.type(op.operands[2]).rank(), used.is_im2col ? 2 : rank);
  if (!is_whole) return "each axis needs a coordinate, and an axis of the view";
  const auto is_tile = [&](Value value) { return function.type(value).is_in_registers(); };
  const auto tiles = std::ranges::count_if(op.operands, is_tile);
  if (tiles == 0) return {};
  const Value rows = rows_of(function, op);
  const bool numbers_rows = tiles == 1 && rows && rank == 2 && used.axes[1].box == 1 &&
                            function.type(rows).as(Kind::Plain) ==
                                Type(Scalar::I32, {function.type(op.operands[2]).dim(0)});
  return numbers_rows ? "" : "a tile must number each row of a matrix";
}

std::string_view relabel_violation(const Function& function, const Op& op) {
  const Value from = op.operands[0];
  if (function.scalar(from) != function.scalar(op.result())) return "the elements differ";
  const bool registers_agree =
      function.layouts.empty() ||
      function.layout(from).register_count() == function.layout(op.result()).register_count();
  return registers_agree ? pin_violation(function, op) : "the numbers of registers differ";
}

std::string_view description_violation(const Function& function, const Op& op) {
  const bool is_sound =
      describes_map(function, op, 2) && function.type(op.operands[0]) == Scalar::I1 &&
      function.type(op.operands[1]) == Type::counted(Kind::Words, 128 / kWordsBytes);
  return is_sound ? "" : "it does not describe such a map";
}

std::string_view fork_violation(const Function& function, const Op& fork) {
  constexpr uint64_t kMostWarps = 16;
  if (fork.attributes.size() != 2 * fork.regions.size()) return "each role needs its warps";
  for (size_t i = 0; i < fork.regions.size(); ++i) {
    const auto warps = fork.attribute<uint64_t>(2 * i);
    if (!std::has_single_bit(warps) || warps > kMostWarps) return "no role has so many warps";
    const Region& role = fork.regions[i];
    if (!role.arguments.empty() || !role.yielded().empty()) return "a role takes and gives nothing";
    bool nests = false;
    walk(role, [&](const Op& op) { nests |= op.code == Opcode::Fork; });
    if (nests) return "roles do not nest";
  }
  if (fork.operands.empty()) return {};
  const Type& words = function.type(fork.operands[0]);
  const auto is_scalar = [&](Value value) {
    return function.type(value) == function.scalar(value);
  };
  const bool fits = words.kind() == Kind::Words && words.count() >= std::ssize(fork.operands) &&
                    std::ranges::all_of(std::span(fork.operands).subspan(1), is_scalar);
  return fits ? "" : "it takes a word for each operand, and scalars";
}

}  // namespace

std::string_view authored_violation(const Function& function, const Op& op) {
  switch (op.code) {
    case Opcode::Pin: return pin_violation(function, op);
    case Opcode::Relabel: return relabel_violation(function, op);
    case Opcode::BoxDescribe: return description_violation(function, op);
    case Opcode::Window: return window_violation(function, op);
    case Opcode::BoxLoad: return box_violation(function, op, 5);
    case Opcode::BoxStore: return box_violation(function, op, 3);
    case Opcode::Fork: return fork_violation(function, op);
    default: return tensor_memory_violation(function, op);
  }
}

}  // namespace despina::ir
