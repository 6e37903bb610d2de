#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace despina::backend::cpu {

/// A relocatable ELF object for this processor, linked into memory. It may call the C library's
/// math and string functions, and has no data that changes.
class Image {
 public:
  /// Throws ToolError if the object is not one that `assemble` makes for this processor.
  explicit Image(std::string_view object);

  /// The bytes of a function or a constant. Throws ToolError if there is none of that name.
  std::string_view symbol(std::string_view name) const;

 private:
  class Linker;

  std::shared_ptr<char> memory_;
  std::map<std::string, std::string_view, std::less<>> symbols_;
};

}  // namespace despina::backend::cpu
