#include <algorithm>

#include "ir/authored.h"
#include "ir/scheduled/rules.h"
#include "ir/views.h"

namespace despina::ir {
namespace {

class LayoutRules {
 public:
  LayoutRules(const Function& function, const Op& op)
      : function_(function), op_(op), in_(own_operands(function, op)) {}

  std::string_view violation() const {
    if (op_.code == Opcode::Dot) return "its instruction must be chosen before its layout";
    const auto is_covered = [&](Value value) { return covers(value); };
    const auto arguments_are_covered = [&](const Region& region) {
      return std::ranges::all_of(region.arguments, is_covered);
    };
    if (!std::ranges::all_of(op_.results, is_covered) ||
        !std::ranges::all_of(op_.regions, arguments_are_covered)) {
      return "a layout does not cover its tile";
    }
    if (!agree()) return "the layouts differ";
    if (is_access(op_.code) && !holds_vectors()) return "threads do not hold such vectors";
    return {};
  }

 private:
  /// Each flat bit comes from exactly one bit of a register's or a thread's number.
  bool covers(Value value) const {
    const Type& type = function_.type(value);
    if (!type.is_in_registers() || type.layout() == 0) {
      return !type.is_in_registers() && type.layout() == 0;
    }
    const Layout layout = function_.layout(value);
    const auto selectors = kMaxThreadBits - std::ranges::count(layout.thread, kNoBit);
    return (layout.registers | layout.selected_by()) == type.size() - 1 &&
           std::popcount(layout.registers) + selectors == type.index_bits() &&
           layout.selected_by(widest_role_bits()) == 0;
  }

  int widest_role_bits() const {
    const auto workers = std::bit_floor(static_cast<unsigned>(function_.producer_threads) | 1U);
    return std::max(function_.block.thread_bits, log2_of(workers));
  }

  bool are_alike(Value a, Value b) const { return function_.layout(a) == function_.layout(b); }

  bool are_like(std::span<const Value> values, Value model) const {
    return std::ranges::all_of(values, [&](Value value) {
      return !function_.type(value).is_in_registers() || are_alike(value, model);
    });
  }

  /// In each list the carried values come last.
  bool are_carried(std::span<const Value> values) const {
    return std::ranges::equal(values.last(op_.results.size()), op_.results,
                              [&](Value a, Value b) { return are_alike(a, b); });
  }

  bool agree() const {
    if (is_view(op_.code)) return agree_through_view();
    switch (op_.code) {
      case Opcode::For:
      case Opcode::While:
        return are_carried(in_) && are_carried(op_.regions.back().yielded()) &&
               are_carried(op_.regions[0].arguments) && are_carried(op_.regions.back().arguments);
      case Opcode::If:
        return are_carried(op_.regions[0].yielded()) && are_carried(op_.regions[1].yielded());
      case Opcode::MmaWait: return are_carried(in_.first(op_.results.size()));
      case Opcode::Mma:
      case Opcode::MmaAsync: return are_alike(in_[2], op_.result());
      case Opcode::Gather: return are_alike(in_.back(), op_.result());
      case Opcode::Multiply: return are_alike(in_[2], op_.result());
      case Opcode::Reduce: return are_like(in_, in_[0]) && are_like(op_.results, op_.result());
      case Opcode::Extract:
        return function_.layout(op_.result()) ==
               function_.layout(in_[0]).mapped(operand_bits(function_, op_).inverse());
      case Opcode::Histogram: return are_like(in_, in_[0]);
      case Opcode::BoxLoad:
      case Opcode::BoxStore: return holds_rows_in_fours();
      case Opcode::Yield:
      case Opcode::Convert:
      case Opcode::Relabel:
      case Opcode::TmemLoad:
      case Opcode::SharedLoad: return true;
      default: return in_.empty() || (are_like(in_, in_[0]) && are_like(op_.results, in_[0]));
    }
  }

  bool holds_rows_in_fours() const {
    const Value rows = rows_of(function_, op_);
    if (!rows) return true;
    const Layout layout = function_.layout(rows);
    const auto lanes = std::span(layout.thread).first(function_.block.lane_bits);
    return layout.registers % kRowsInCopy == kRowsInCopy - 1 &&
           std::ranges::count(lanes, kNoBit) == std::ssize(lanes);
  }

  bool agree_through_view() const {
    if (function_.type(in_[0]).kind() == Kind::View) return true;
    const Layout wanted = operand_layout(function_, op_, function_.layout(op_.result()));
    return function_.layout(in_[0]) == wanted && are_like(in_, in_[0]) &&
           are_like(op_.results, op_.result());
  }

  bool holds_vectors() const {
    const auto notes = std::span(op_.attributes).last(kAccessAttributeCount);
    const Type& tile = function_.type(in_[0]);
    const int64_t axis = notes[kAccessAxis];
    const int64_t vector = notes[kAccessVector];
    if (!tile.is_tile()) return axis == 0 && vector == 1;
    if (axis < 0 || axis >= tile.rank() || !std::has_single_bit(static_cast<uint64_t>(vector))) {
      return false;
    }
    const uint32_t own = function_.layout(in_[0]).registers;
    return std::countr_one(own >> tile.axis_shift(static_cast<int>(axis))) >= log2_of(vector);
  }

  const Function& function_;
  const Op& op_;
  const std::span<const Value> in_;
};

}  // namespace

std::string_view layout_violation(const Function& function, const Op& op) {
  return function.layouts.empty() ? "" : LayoutRules(function, op).violation();
}

}  // namespace despina::ir
