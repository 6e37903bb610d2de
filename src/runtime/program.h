#pragma once

#include <string>
#include <vector>

#include "despina/ir/function.h"
#include "despina/options.h"
#include "runtime/digest.h"
#include "runtime/effects.h"
#include "target/target.h"

namespace despina::runtime {

/// What launching a kernel on a GPU takes, beside its arguments.
struct GpuCode {
  std::string ptx;
  std::string entry;
  std::string architecture;  ///< To assemble for, such as "sm_86" or "sm_90a".
  int threads = 0;
  int shared_bytes = 0;
  std::string shared_uses;  ///< A line for each buffer, for the user who has run out.
  bool line_info = false;
  bool has_anchor = false;
  bool is_persistent = false;  ///< Both as in ir::Function.
  std::vector<ir::Scalar> parameter_types;
  std::vector<ir::TensorMap> tensor_maps;

  std::string serialise() const;
  static GpuCode deserialise(std::string_view bytes);
};

GpuCode gpu_code_of(const ir::Function& threads, const Target& target, const Options& options);

/// Throws OutOfResources, saying what uses the memory, if `bytes` exceed `limit`.
void require_shared_memory(int bytes, int limit, const std::string& uses);
std::string describe_shared_memory(const ir::Function& threads);

/// One kernel in Tile IR, and each stage of its way to a device. It never changes, so any thread
/// may ask for any stage. The last stages come from the disk cache when they can.
class Program {
 public:
  Program(ir::Function tiles, const Options& options);

  const ir::Function& tiles() const { return tiles_; }
  const Options& options() const { return options_; }
  /// Of the IR, its source positions and the options.
  const Digest& digest() const { return digest_; }

  Effects effects() const;
  ir::Function optimised() const;
  ir::Function threads(const Target& target) const;
  /// `ptx_limit` is as for nvidia_target.
  GpuCode gpu_code(int capability, int ptx_limit) const;

  std::string llvm() const;
  std::string cpu_object() const;

 private:
  ir::Function tiles_;
  Options options_;
  analysis::OffsetBounds offset_bounds_;
  Digest digest_;
};

}  // namespace despina::runtime
