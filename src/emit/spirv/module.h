#pragma once

#include <initializer_list>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "despina/ir/type.h"
#include "despina/options.h"
#include "emit/spirv/numbers.h"

namespace despina::emit::spv {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

/// A SPIR-V module with one kernel, while it is being written.
class Module {
 public:
  Module();

  Id new_id() { return next_id_++; }
  void require(Capability capability) { capabilities_.insert(capability); }
  bool has(Capability capability) const { return capabilities_.contains(capability); }
  void decorate(Id target, const Words& decoration);

  /// Pointers and floats of 8 and 16 bits are held as integers.
  Id type(ir::Scalar scalar);
  /// With a count of one, the scalar.
  Id vector_type(ir::Scalar scalar, size_t count);
  Id pointer_type(StorageClass storage, Id pointee);
  Id constant(ir::Scalar scalar, uint64_t bits);
  Id i32(uint32_t value) { return constant(ir::Scalar::I32, value); }

  Id built_in(BuiltIn which, Id value_type);
  /// A variable that is an array of bytes, in work-group memory or else constant.
  Id shared_bytes(uint32_t count);
  Id string(std::string_view text);
  Id local_variable(Id value_type);
  Id add_parameter(Id value_type);

  /// Appends an instruction with no result to the kernel.
  void add(Code code, const Words& operands);
  Id compute(Code code, Id result_type, const Words& operands);
  Id call(uint32_t library_function, Id result_type, const Words& operands);

  Words finish(std::string_view entry, int threads, int lanes, const Options& options);

 private:
  /// A type or, with a `result_type`, a constant. Equal ones are declared once.
  Id declare(Code code, Words operands, Id result_type = 0);
  Id global_variable(StorageClass storage, Id value_type, Id initial = 0);
  Id byte_array(uint32_t count);

  Id next_id_ = 1;
  Id library_;
  std::set<Capability> capabilities_;
  std::map<Words, Id> declared_;
  std::array<Id, static_cast<size_t>(ir::Scalar::Ptr) + 1> scalar_types_{};
  std::map<BuiltIn, Id> built_ins_;
  Words parameter_types_;

  Words decorations_;
  Words declarations_;
  Words parameters_;
  Words variables_;
  Words body_;
};

}  // namespace despina::emit::spv
