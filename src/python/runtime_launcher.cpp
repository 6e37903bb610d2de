#include "python/runtime_launcher.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "backend/staging.h"
#include "compile/devices.h"
#include "despina/options.h"
#include "python/gil.h"

namespace despina::python {
namespace {

bool satisfies(uint8_t facts, uint8_t assumed) {
  return (facts & assumed) == assumed;
}

}  // namespace

Launcher::Launcher(analysis::Effects effects, nb::str name, nb::tuple parameters,
                   const nb::list& plan, bool runs_on_gpu, bool minds_overlap, int multiprocessors)
    : effects_(std::move(effects)),
      name_(std::move(name)),
      parameters_(std::move(parameters)),
      runs_on_gpu_(runs_on_gpu),
      minds_overlap_(minds_overlap),
      multiprocessors_(multiprocessors) {
  for (const nb::handle entry : plan) slots_.push_back(read_plan(entry));
}

Launcher::Slot Launcher::read_plan(nb::handle plan) {
  Slot slot;
  if (nb::isinstance<nb::list>(plan)) {
    slot.form = Slot::Form::Tuple;
    for (const nb::handle item : plan) slot.items.push_back(read_plan(item));
    return slot;
  }
  slot.assumed = {lasting_name(plan[0]), nb::cast<uint8_t>(plan[1])};
  const std::string_view type = nb::borrow<nb::str>(slot.assumed.type).c_str();
  if (type == "1") {
    slot.form = Slot::Form::One;
  } else if (type.starts_with("tensordesc")) {
    slot.form = Slot::Form::Descriptor;
  } else if (type != "constexpr") {
    slot.form = Slot::Form::Scalar;
    slot.scalar = ScalarType::named(type);
  }
  return slot;
}

bool Launcher::pack(const Slot& slot, nb::handle value, Arguments& arguments) {
  if (slot.form == Slot::Form::Constant) return true;
  const Kind kind = type_of(value).kind;
  if (slot.form == Slot::Form::One) return kind != Kind::Integer || value.equal(nb::int_(1));
  if (slot.form == Slot::Form::Descriptor) {
    if (kind != Kind::Descriptor) raise_error(PyExc_TypeError, "it must be a TensorDescriptor");
    const Specialised found = arguments.add_descriptor(value);
    return found.type.is(slot.assumed.type) && satisfies(found.facts, slot.assumed.facts);
  }
  if (slot.form == Slot::Form::Tuple) {
    if (kind != Kind::Tuple || nb::len(value) != slot.items.size()) {
      raise_error(PyExc_TypeError, "it must be a tuple of " + std::to_string(slot.items.size()));
    }
    bool holds = true;
    for (size_t i = 0; i < slot.items.size(); ++i)
      holds &= pack(slot.items[i], value[i], arguments);
    return holds;
  }
  const bool is_pointer = slot.scalar.scalar == ir::Scalar::Ptr;
  if (is_pointer && kind != Kind::Integer && kind != Kind::None) {
    return satisfies(arguments.add_array(value, kind).facts, slot.assumed.facts);
  }
  const uint64_t bits = is_pointer && kind == Kind::None ? 0 : slot.scalar.bits_of(value);
  if (is_pointer) {
    arguments.add_address(bits);
  } else {
    arguments.add_word(bits);
  }
  return satisfies(slot.scalar.facts_of(bits), slot.assumed.facts);
}

std::optional<Arguments> Launcher::pack_all(const nb::tuple& values) const {
  park_thread_at_exit();
  // Constants at the end may be left out.
  const auto is_constant = [](const Slot& slot) { return slot.form == Slot::Form::Constant; };
  if (values.size() > slots_.size() ||
      !std::ranges::all_of(std::span(slots_).subspan(values.size()), is_constant)) {
    raise_error(PyExc_TypeError,
                std::string(name_.c_str()) + " takes " + std::to_string(slots_.size()) +
                    " arguments, constexprs included, not " + std::to_string(values.size()));
  }
  Arguments arguments(values.size());
  for (size_t index = 0; index < values.size(); ++index) {
    arguments.begin_parameter(index);
    try {
      if (!pack(slots_[index], values[index], arguments)) return std::nullopt;
    } catch (nb::python_error& error) {
      blame(error, name_, parameters_[index]);
    }
  }
  return arguments;
}

bool Launcher::launch(nb::handle owner, nb::handle grid, nb::handle stream,
                      const nb::tuple& values) {
  const std::optional<Arguments> packed = pack_all(values);
  if (!packed) return false;
  const Arguments& arguments = *packed;
  static const nb::handle current_device = helper("current_device");
  static const nb::handle stream_reader = helper("stream_reader");
  int device = arguments.device(parameters_);
  if (device == kAnywhere) {
    device = runs_on_gpu_ ? nb::cast<int>(current_device()) : backend::kHost;
  }
  const bool needs_stream = stream.is_none() && device != backend::kHost;
  run(owner, arguments, read_grid(grid), device,
      needs_stream ? stream_reader(arguments.framework)(device) : nb::borrow(stream));
  return true;
}

void Launcher::require_usable(const Arguments& arguments) const {
  for (const ArrayArgument& argument : arguments.arrays) {
    const bool unbacked = argument.device == kUnbacked;
    if (!unbacked && !(argument.read_only && effects_.writes[argument.word])) continue;
    PyErr_Format(PyExc_ValueError, "argument `%S` of %S: %s", parameters_[argument.parameter].ptr(),
                 name_.ptr(),
                 unbacked ? "it has no memory, so it serves only for `warmup`"
                          : "the array is read-only, but the kernel stores to it");
    throw nb::python_error();
  }
}

compile::Variant Launcher::variant_for(std::span<const compile::PlacedArgument> arguments) const {
  compile::Variant variant = compile::variant_for(effects_, arguments);
  if (!minds_overlap_) variant.overlapping.clear();
  return variant;
}

compile::Variant Launcher::variant_for(const Arguments& arguments) const {
  const auto& arrays = arguments.arrays;
  const auto address_of = [&](const ArrayArgument& array) { return arguments.words[array.word]; };
  const auto lowest = std::ranges::min_element(arrays, {}, address_of);
  std::vector<compile::PlacedArgument> placed;
  placed.reserve(arrays.size());
  for (const ArrayArgument& array : arrays) {
    // Asking where an allocation starts takes time, and nothing lies below the lowest array.
    const bool may_share = minds_overlap_ && &array != &*lowest;
    placed.push_back({array.word, may_share ? array.whole_extent() : array.extent});
  }
  for (const uint32_t word : arguments.addresses) {
    placed.push_back({word, compile::Extent::unknown()});
  }
  return variant_for(placed);
}

void Launcher::settle_for_grid(compile::Variant& variant, std::span<const uint64_t> words,
                               Grid grid) {
  analysis::OffsetBounds& bounds = effects_.offsets;
  variant.wide_offsets =
      (variant.wide_offsets && bounds.depend_on_data()) || !bounds.hold(words, grid);
  const double programs = 1.0 * grid[0] * grid[1] * grid[2];
  variant.few_programs = multiprocessors_ != 0 && programs <= kFewPrograms * multiprocessors_;
  variant.split_programs =
      effects_.may_be_split && variant.few_programs && 2 * programs <= multiprocessors_;
}

const Launcher::Loaded& Launcher::load(nb::handle owner, const compile::Variant& variant) {
  const auto known = std::ranges::find(loaded_, variant, &Loaded::variant);
  if (known != loaded_.end()) return *known;
  const nb::object made =
      owner.attr("_load_variant")(variant.overlapping, variant.wide_offsets, variant.few_programs,
                                  variant.split_programs, variant.without_tensor_maps);
  const auto [compiled, kernel] =
      nb::cast<std::pair<nb::handle, std::shared_ptr<backend::Kernel>>>(made);
  return loaded_.emplace_back(Loaded{variant, kernel, nb::weakref(compiled)});
}

nb::object Launcher::run(nb::handle owner, const Arguments& arguments, Grid grid, int device,
                         nb::handle stream) {
  ensure(arguments.words.size() == effects_.writes.size(), "a launch does not fit its kernel");
  compile::Variant variant = variant_for(arguments);
  settle_for_grid(variant, arguments.words, grid);
  const Loaded* chosen = &load(owner, variant);
  if (grid[0] == 0 || grid[1] == 0 || grid[2] == 0) return chosen->compiled();
  require_usable(arguments);
  backend::Launch launch;
  launch.grid = grid;
  launch.arguments = arguments.words;
  launch.poll = poll_signals;
  launch.device = device;
  if (stream.is_valid() && !stream.is_none())
    launch.stream = as_stream(nb::cast<uintptr_t>(stream));
  try {
    run_kernel(*chosen->kernel, arguments, launch);
  } catch (const NeedsPlainKernel&) {
    variant.without_tensor_maps = true;
    chosen = &load(owner, variant);
    run_kernel(*chosen->kernel, arguments, launch);
  }
  return chosen->compiled();
}

void Launcher::run_kernel(const backend::Kernel& kernel, const Arguments& arguments,
                          const backend::Launch& launch) const {
  if (kernel.checks_accesses() || runs_on_gpu_ != (launch.device != backend::kHost)) {
    run_with_storage(kernel, arguments, launch);
    return;
  }
  const Unlocked unlocked;
  kernel.launch(launch);
}

void Launcher::run_with_storage(const backend::Kernel& kernel, const Arguments& arguments,
                                backend::Launch launch) const {
  static const nb::handle storage_of = helper("storage_of");
  static const nb::handle gpu_for_host_arrays = helper("gpu_for_host_arrays");
  std::vector<Storage> storage(arguments.words.size());
  std::vector<backend::StagedArgument> staged;
  std::vector<uint32_t> read_only;
  for (const ArrayArgument& argument : arguments.arrays) {
    if (arguments.words[argument.word] == 0) continue;
    if (argument.read_only) read_only.push_back(argument.word);
    const nb::object bounds = storage_of(argument.array);
    storage[argument.word] = {nb::cast<uintptr_t>(bounds[0]), nb::cast<uintptr_t>(bounds[1])};
    if (runs_on_gpu_ == (argument.device != backend::kHost)) continue;
    if (storage[argument.word].begin == 0) {
      PyErr_Format(PyExc_ValueError, "argument `%S` of %S cannot be copied: its size is unknown",
                   parameters_[argument.parameter].ptr(), name_.ptr());
      throw nb::python_error();
    }
    staged.push_back({argument.word, may_write(argument.word) && !argument.read_only});
  }
  launch.storage = storage;
  launch.read_only = read_only;
  const int gpu = runs_on_gpu_ ? nb::cast<int>(gpu_for_host_arrays(name_)) : launch.device;
  const Unlocked unlocked;
  if (gpu == backend::kHost) {
    kernel.launch(launch);
  } else {
    backend::launch_on_copies(kernel, launch, compile::gpu_at(gpu), staged);
  }
}

void bind_launcher(nb::module_& module) {
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<analysis::Effects, nb::str, nb::tuple, const nb::list&, bool, bool, int>())
      .def("launch", &Launcher::launch, nb::arg("owner"), nb::arg("grid").none(),
           nb::arg("stream").none(), nb::arg("values"))
      .def("variant_for", [](Launcher& self, const nb::tuple& values, nb::handle grid) {
        const Arguments arguments = self.pack_all(values).value();
        compile::Variant variant = self.variant_for(arguments);
        self.settle_for_grid(variant, arguments.words, read_grid(grid));
        return nb::make_tuple(variant.overlapping, variant.wide_offsets, variant.few_programs,
                              variant.split_programs);
      });
}

}  // namespace despina::python
