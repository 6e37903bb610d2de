// What despina.debugging needs to run a kernel a statement at a time.

#include <nanobind/stl/array.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "backend/backend.h"
#include "check/interpret.h"
#include "python/bindings.h"
#include "python/gil.h"

namespace despina::python {
namespace {

namespace nb = nanobind;

/// Its launch calls a Python function with the grid, the arguments' bits and their storage.
class PythonKernel final : public backend::Kernel {
 public:
  explicit PythonKernel(nb::object run) : run_(std::move(run)) {}
  PythonKernel(const PythonKernel&) = delete;
  PythonKernel& operator=(const PythonKernel&) = delete;
  ~PythonKernel() override {
    const Locked locked;
    run_.reset();
  }

  void launch(const backend::Launch& launch) const override {
    const Locked locked;
    nb::list storage;
    for (uint32_t word = 0; word < launch.storage.size(); ++word) {
      const auto [begin, end] = launch.storage[word];
      const bool is_read_only = std::ranges::count(launch.read_only, word) != 0;
      storage.append(nb::make_tuple(begin, end, is_read_only));
    }
    run_(launch.grid, std::vector(launch.arguments.begin(), launch.arguments.end()), storage);
  }

  bool checks_accesses() const override { return true; }

 private:
  nb::object run_;
};

}  // namespace

void bind_debugging(nb::module_ module) {
  module.def("python_kernel", [](nb::object run) -> std::shared_ptr<backend::Kernel> {
    return std::make_shared<PythonKernel>(std::move(run));
  });
  module.def("run_once", [](const ir::Function& function, bool checked) {
    const Unlocked unlocked;
    check::interpret(function, {.poll = poll_signals}, {.checked = checked});
  });
}

}  // namespace despina::python
