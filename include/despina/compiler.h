#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "despina/error.h"
#include "despina/ir/function.h"
#include "despina/launch.h"
#include "despina/options.h"

// Compiling and launching from C++. Build Tile IR with ir::Builder or read it with ir::parse, then:
//
//     const despina::CompiledKernel kernel(function, "cpu");
//     kernel.launch({blocks, 1, 1}, {out.data(), x.data(), count});

namespace despina {

/// The PTX of a kernel for a compute capability such as 90. It needs no GPU. Launch it with
/// `threads` in a block, `shared_bytes` of dynamic shared memory and just its own parameters.
struct Ptx {
  std::string text;
  std::string entry;
  int threads = 0;
  int shared_bytes = 0;
};

Ptx compile_to_ptx(const ir::Function& function, int capability, Options options = {});

/// Why kernels cannot run on this device, or empty if they can. The devices are "cpu",
/// "interpreter", "cuda" or "cuda:N" for a GPU of NVIDIA or AMD, and simulated GPUs such as "sm_80"
/// and "gfx90a".
std::string unavailable_reason(std::string_view device);

/// A pointer, an integer or a float. A launch converts a number to its parameter's type.
class Argument {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Argument(const void* pointer)
      : kind_(Kind::Pointer), bits_(reinterpret_cast<intptr_t>(pointer)) {}
  Argument(std::floating_point auto number) : kind_(Kind::Float), number_(number) {}
  Argument(std::integral auto number) : kind_(Kind::Integer), bits_(static_cast<int64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  /// Throws Error if it is not of that type, or breaks what the parameter promises.
  uint64_t word_for(const ir::Parameter& parameter, ir::Scalar scalar) const;

 private:
  enum class Kind : uint8_t { Pointer, Integer, Float };

  Kind kind_;
  int64_t bits_ = 0;
  double number_ = 0;
};

/// A kernel that is ready to run on one device. Any thread may launch it.
class CompiledKernel {
 public:
  /// Verifies, compiles and loads. Throws CompileError, OutOfResources or ToolError.
  CompiledKernel(const ir::Function& function, std::string_view device,
                 const Options& options = {});

  /// Pointers must be to the device's memory. On a GPU it returns at once, and `stream` is a
  /// cudaStream_t or a hipStream_t. Throws KernelFault if an assertion fails on the host.
  void launch(Grid grid, const std::vector<Argument>& arguments, void* stream = nullptr) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Memory on a GPU, for programs that use no other CUDA library. Copies wait for the GPU's work.
class DeviceBuffer {
 public:
  explicit DeviceBuffer(size_t bytes, int device = 0);

  void* data() const;
  size_t size() const { return size_; }
  /// Each copies `size()` bytes.
  void copy_from(const void* source) const;
  void copy_to(void* target) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
  size_t size_;
  int device_;
};

}  // namespace despina
