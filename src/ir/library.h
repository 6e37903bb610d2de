#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "despina/ir/function.h"

namespace despina::ir {

/// A function of libdevice, computed on the host.
class LibraryCall {
 public:
  static constexpr size_t kMaxOperands = 4;

  using RealFunction = double (*)(const double* operands);
  using BitFunction = uint64_t (*)(const uint64_t* operands);

  /// `name` has no "__nv_" prefix. Throws CompileError if there is no such function.
  LibraryCall(std::string_view name, std::span<const Scalar> operands, Scalar result);
  /// For a LibCall.
  LibraryCall(const Function& function, const Op& op);

  /// Takes and gives bit patterns, zero-extended.
  uint64_t operator()(const uint64_t* operands) const;

 private:
  bool resolve(std::string_view name);
  uint64_t call(const uint64_t* operands) const;

  RealFunction real_ = nullptr;
  BitFunction bits_ = nullptr;
  std::array<Scalar, kMaxOperands> operands_{};
  size_t arity_ = 0;
  Scalar result_;
  bool unsigned_result_ = false;
  int rounding_mode_ = 0;  ///< Of <cfenv>.
};

}  // namespace despina::ir
