#pragma once

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "analysis/effects.h"
#include "backend/backend.h"
#include "python/runtime_arguments.h"

namespace despina::python {

/// Launches the variants of one compiled kernel on Python's objects. Each method that may need a
/// variant takes that kernel as `owner`, and asks its `_load_variant` for any that is new.
class Launcher {
 public:
  /// `plan` has an entry for each name: a list for a tuple, and else the (type, facts) that the
  /// kernel was compiled for. The type "constexpr" takes any value, and "1" stands for that number.
  /// With no `multiprocessors`, no variant is planned for few programs.
  Launcher(analysis::Effects effects, nb::str name, nb::tuple parameters, const nb::list& plan,
           bool runs_on_gpu, bool minds_overlap, int multiprocessors);

  struct Loaded {
    compile::Variant variant;
    std::shared_ptr<backend::Kernel> kernel;
    nb::weakref compiled;  ///< The owner keeps it alive.
  };

  /// Returns false, having run nothing, if a value is not what the kernel was compiled to assume.
  /// With no stream it uses the current one.
  bool launch(nb::handle owner, nb::handle grid, nb::handle stream, const nb::tuple& values);

  /// Nothing, in that same case.
  std::optional<Arguments> pack_all(const nb::tuple& values) const;

  /// `device` is where the data is. Returns the compiled kernel that ran.
  nb::object run(nb::handle owner, const Arguments& arguments, Grid grid, int device,
                 nb::handle stream);

  compile::Variant variant_for(std::span<const compile::PlacedArgument> arguments) const;
  compile::Variant variant_for(const Arguments& arguments) const;
  /// Once the grid is known, the arguments' sizes matter only to offsets that depend on data.
  void settle_for_grid(compile::Variant& variant, std::span<const uint64_t> words, Grid grid);
  const Loaded& load(nb::handle owner, const compile::Variant& variant);

 private:
  struct Slot {
    enum class Form : uint8_t { Constant, One, Scalar, Descriptor, Tuple };

    Form form = Form::Constant;
    ScalarType scalar;
    Specialised assumed;
    std::vector<Slot> items;
  };

  static Slot read_plan(nb::handle plan);
  static bool pack(const Slot& slot, nb::handle value, Arguments& arguments);
  void require_usable(const Arguments& arguments) const;
  void run_kernel(const backend::Kernel& kernel, const Arguments& arguments,
                  const backend::Launch& launch) const;
  void run_with_storage(const backend::Kernel& kernel, const Arguments& arguments,
                        backend::Launch launch) const;
  bool may_write(size_t word) const { return effects_.writes_elsewhere || effects_.writes[word]; }

  analysis::Effects effects_;
  nb::str name_;
  nb::tuple parameters_;
  std::vector<Slot> slots_;
  bool runs_on_gpu_;
  bool minds_overlap_;
  int multiprocessors_;
  std::list<Loaded> loaded_;  ///< It only grows, so that other threads' launches disturb no entry.
};

/// Frameworks give their streams as numbers.
inline backend::Stream as_stream(uintptr_t number) {
  return reinterpret_cast<backend::Stream>(number);  // NOLINT(performance-no-int-to-ptr)
}

void bind_launcher(nb::module_& module);
void bind_dispatcher(nb::module_& module);
void bind_gpus(nb::module_& module);
void bind_xla(nb::module_& module);

}  // namespace despina::python
