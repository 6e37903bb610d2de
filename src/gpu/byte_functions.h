#pragma once

#include <array>
#include <functional>
#include <map>
#include <utility>

#include "despina/ir/function.h"

// A decoding of bytes is known by what it gives for all 256 of them, so no rewriting can hide one,
// and nothing else can pass for one.

namespace despina::gpu {

/// The number that a byte stands for.
using ByteMeaning = double (*)(uint64_t byte);

double low_e2m1(uint64_t byte);
double high_e2m1(uint64_t byte);

/// For tiles and scalars alike.
class ByteFunctions {
 public:
  using Table = std::array<uint64_t, 256>;
  /// By the numbers of values.
  using Tables = std::map<uint32_t, Table>;

  ByteFunctions(const ir::Function& function, std::function<const ir::Op*(ir::Value)> definition)
      : function_(function), definition_(std::move(definition)) {}

  static Tables every_byte(ir::Value bytes);

  /// The value for each byte, if it follows from those that are `known` alone; else null.
  const Table* tabulate(ir::Value value, Tables& known, int depth = kLongestDecoding) const;
  bool means(ir::Value value, Tables& known, ByteMeaning meaning) const;

  /// The bytes that `value` comes from, the earliest first.
  ir::Values bytes_behind(ir::Value value) const;
  /// Those of them that it is this decoding of, if any.
  ir::Value source_of(ir::Value value, ByteMeaning meaning) const;
  /// What first moves elements, on the way back from `value`.
  const ir::Op* view_behind(ir::Value value) const;

 private:
  /// No decoding is a longer chain of operations.
  static constexpr int kLongestDecoding = 16;

  ir::Value step_back(ir::Value value) const;

  const ir::Function& function_;
  std::function<const ir::Op*(ir::Value)> definition_;
};

}  // namespace despina::gpu
