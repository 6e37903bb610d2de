#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "compile/variant.h"
#include "despina/ir/type.h"
#include "despina/launch.h"

// From the Python objects of a launch to the words that a kernel takes. The common kinds are read
// here; despina.runtime.arguments reads the rest and shares these numbers.

namespace despina::python {

namespace nb = nanobind;

enum class Kind : uint8_t {
  None,
  Bool,
  Integer,
  Float,
  Tuple,
  List,
  Constexpr,
  Function,
  Descriptor,
  Torch,
  NumPy,
  Other,
  PlainTorch,  ///< A tensor of a class that overrides nothing.
};

struct KnownType {
  Kind kind;
  uint32_t id;  ///< Different for each Python type.
};

KnownType type_of(nb::handle value);

/// What a kernel may have been compiled to assume of an argument.
enum Fact : uint8_t { kDivisible = 1, kNonNegative = 2 };

inline uint8_t facts_of_address(uint64_t address) {
  return address % 16 == 0 ? kDivisible : 0;
}

/// Beside a GPU's ordinal and backend::kHost: no argument has said where to run.
constexpr int kAnywhere = -2;
/// A stand-in for a tensor, good for compiling only.
constexpr int kUnbacked = -3;

struct ScalarType {
  ir::Scalar scalar = ir::Scalar::I32;
  bool is_signed = true;

  /// From a signature's name for it, such as "u8", "bf16" or "*fp32".
  static ScalarType named(std::string_view name);
  uint64_t bits_of(nb::handle value) const;
  uint8_t facts_of(uint64_t bits) const;
};

struct ArrayArgument {
  nb::object array;
  uint32_t word = 0;
  uint32_t parameter = 0;
  int device = kAnywhere;
  bool read_only = false;
  compile::Extent extent;
  /// If not zero, the reach is only that of the array's own elements, of so many bytes each.
  int64_t element_bytes = 0;

  /// Its extent, reaching down to the start of the allocation that it is a view of.
  compile::Extent whole_extent() const;
};

/// The type of an argument as signatures name it, and what is true of its value. The name lives
/// for ever, and equal names are one object.
struct Specialised {
  nb::handle type;
  uint8_t facts = 0;
};

class Arguments {
 public:
  explicit Arguments(size_t expected);

  /// Says which of the Python function's parameters the next values belong to.
  void begin_parameter(size_t parameter) { parameter_ = static_cast<uint32_t>(parameter); }
  void add_word(uint64_t bits) { words.push_back(bits); }
  /// A pointer that was given as a number.
  void add_address(uint64_t address) {
    if (address != 0) addresses.push_back(static_cast<uint32_t>(words.size()));
    add_word(address);
  }
  Specialised add_array(nb::handle array, Kind kind);
  Specialised add_descriptor(nb::handle descriptor);

  /// Where the data is. Raises ValueError, using `names`, if no device can reach all of it.
  int device(nb::handle names) const;

  std::vector<uint64_t> words;
  std::vector<ArrayArgument> arrays;
  std::vector<uint32_t> addresses;  ///< The words that point to memory of which nothing is known.
  /// Whose current stream to use; the highest among the arrays.
  int framework = 0;

 private:
  uint32_t parameter_ = 0;
};

Grid read_grid(nb::handle grid);

/// A function of despina.runtime.arguments.
nb::handle helper(const char* name);

/// One object for all equal names, never freed.
nb::handle lasting_name(nb::handle name);
nb::handle lasting_name(const char* name);

/// Takes the result of a call to Python's C interface, which is null if that raised.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

[[noreturn]] void raise_error(PyObject* type, const std::string& message);

/// Raises the error again, with the kernel and the parameter in its message.
[[noreturn]] void blame(nb::python_error& error, nb::handle kernel, nb::handle parameter);

}  // namespace despina::python
