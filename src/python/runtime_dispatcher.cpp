// The path of `kernel[grid](...)`: bind the arguments, specialise them into a key, find the kernel
// that was compiled for that key, and launch it. Python is called only when the key is new.

#include <nanobind/stl/string.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <exception>
#include <map>
#include <unordered_map>

#include "python/gil.h"
#include "python/runtime_launcher.h"
#include "python/runtime_specialiser.h"

namespace despina::python {
namespace {

struct KeyHash {
  size_t operator()(const Key& key) const {
    uint64_t hash = 0;
    for (const uint64_t word : key) hash = (std::rotl(hash, 5) ^ word) * 0x9E3779B97F4A7C15;
    return hash;
  }
};

/// What Python has set that bears on launches, such as the device that `use_device` chose.
std::string& python_settings() {
  static std::string text;
  return text;
}

bool is_our_variable(const char* entry) {
  const auto starts_with = [entry](std::string_view start) {
    return entry[1] == start[1] && std::strncmp(entry, start.data(), start.size()) == 0;
  };
  switch (entry[0]) {
    case 'D': return starts_with("DESPINA_") || starts_with("DISABLE_PTXAS_OPT=");
    case 'P': return starts_with("PTXAS_OPTIONS=");
    case 'T': return starts_with("TRITON_");
    default: return false;
  }
}

/// A number for the present state of our variables and of `python_settings`. One pass over the
/// environment costs less than a single getenv, and lets programs change a variable at any time.
uint64_t settings_id() {
  static std::string text;
  static std::string last_text;
  static std::map<std::string, uint64_t> ids;
  static uint64_t last_id = 0;
  text = python_settings();
  text += '\0';
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (is_our_variable(*entry)) text.append(*entry).push_back('\0');
  }
  if (text != last_text) {
    last_id = ids.try_emplace(text, ids.size()).first->second;
    last_text = text;
  }
  return last_id;
}

nb::handle standard_type(const char* name) {
  return nb::object(nb::module_::import_("types").attr(name)).release();
}

/// Null unless it is a cell or a function, which the stable ABI opens only by name.
nb::handle attribute_held_by(PyObject* holder) {
  static const nb::handle cell = standard_type("CellType");
  static const nb::handle function = standard_type("FunctionType");
  static const nb::handle contents = lasting_name("cell_contents");
  static const nb::handle code = lasting_name("__code__");
  const nb::handle type = nb::handle(holder).type();
  if (type.is(cell)) return contents;
  return type.is(function) ? code : nb::handle();
}

/// Null if there is none. Only its address may be used.
const PyObject* bound_to(PyObject* holder, PyObject* key) {
  if (PyDict_Check(holder)) return PyDict_GetItem(holder, key);
  if (const nb::handle name = attribute_held_by(holder); name.is_valid()) {
    const nb::object held = nb::steal(PyObject_GetAttr(holder, name.ptr()));
    if (!held.is_valid()) PyErr_Clear();
    return held.ptr();
  }
  const bool is_absent = !PyList_Check(holder) && PySequence_Contains(holder, key) == 0;
  const nb::object item = nb::steal(is_absent ? nullptr : PyObject_GetItem(holder, key));
  PyErr_Clear();
  return item.ptr();
}

/// The arguments of a Python call, as vectorcall gives them.
struct Call {
  std::span<PyObject* const> positional;
  PyObject* const* keyword_values = nullptr;
  PyObject* keywords = nullptr;

  Py_ssize_t keyword_count() const { return keywords == nullptr ? 0 : PyTuple_Size(keywords); }
};

struct Bound {
  std::vector<nb::handle> values;
  /// The keywords that name no parameter, with their values.
  std::vector<std::pair<nb::handle, nb::handle>> options;
  nb::object gathered;  ///< The tuple that a `*` parameter takes.
};

class Dispatcher {
 public:
  /// Each parameter is (name, is_constexpr, specialise, align, is_option, annotation, *default).
  /// `starred` is the position of the one that gathers the remaining arguments, or else -1.
  Dispatcher(nb::object owner, const nb::list& parameters, int starred)
      : owner_(std::move(owner)), kernel_name_(owner_.attr("__name__")), starred_(starred) {
    nb::list names;
    for (const nb::handle parameter : parameters) {
      if (std::ssize(rules_) != starred) positions_[parameter[0]] = rules_.size();
      names.append(parameter[0]);
      Rule rule{nb::cast<bool>(parameter[1]), nb::cast<bool>(parameter[2]),
                nb::cast<bool>(parameter[3]), nb::cast<bool>(parameter[4])};
      if (const auto annotation = nb::cast<std::string>(parameter[5]); !annotation.empty()) {
        rule.annotation = lasting_name(annotation.c_str());
        rule.annotated = ScalarType::named(annotation);
      }
      rules_.push_back(rule);
      defaults_.push_back(nb::len(parameter) > 6 ? nb::object(parameter[6]) : nb::object());
    }
    names_ = nb::tuple(names);
  }

  /// The first positional argument is the grid.
  nb::object launch(Call call) {
    ensure(!call.positional.empty(), "a launch has no grid");
    const nb::handle grid = call.positional[0];
    call.positional = call.positional.subspan(1);
    const Bound bound = bind(call);
    check_globals();
    Specialiser specialiser = specialise(bound, nullptr);
    const int device = place(specialiser);

    const auto found = entries_.find(specialiser.key);
    // A copy, since Python code may run below and forget the entries.
    const Entry entry = found != entries_.end() ? found->second : prepare(bound, specialiser.key);
    if (entry.kernel.is_none()) return entry.kernel;

    const nb::object sizes =
        PyCallable_Check(grid.ptr()) != 0 ? grid(by_name(bound)) : nb::borrow(grid);
    const nb::object stream = device != backend::kHost ? entry.stream_of(device) : nb::none();
    if (entry.launcher.is_none()) {
      entry.kernel[sizes](*values_of(bound), nb::arg("stream") = stream);
      return entry.kernel;
    }
    return nb::inst_ptr<Launcher>(entry.launcher)
        ->run(entry.kernel, specialiser.arguments, read_grid(sizes), device, stream);
  }

  /// (values, what was found of each, options, device, framework), with nothing launched.
  nb::object describe(Call call) {
    const Bound bound = bind(call);
    check_globals();
    return description_of(bound);
  }

  /// Each is (holder, key, value), as in despina.frontend.bindings. If a key comes to mean another
  /// object, the owner hears.
  void watch(const nb::list& globals) { watched_ = nb::tuple(globals); }

  void forget() {
    const auto forgotten = std::exchange(entries_, {});
    constant_ids_.clear();
  }

  int traverse(visitproc visit, void* arg) const {
    for (const nb::handle object :
         {nb::handle(owner_), nb::handle(constant_ids_), nb::handle(watched_)}) {
      Py_VISIT(object.ptr());
    }
    for (const nb::object& value : defaults_) Py_VISIT(value.ptr());
    for (const auto& [key, entry] : entries_) {
      Py_VISIT(entry.kernel.ptr());
      Py_VISIT(entry.stream_of.ptr());
    }
    return 0;
  }

  void drop_references() {
    forget();
    owner_ = nb::none();
    watched_ = nb::tuple();
  }

 private:
  struct Entry {
    nb::object kernel;
    nb::object launcher;  ///< None if each launch must go through the kernel's Python side.
    nb::object stream_of;
  };

  [[noreturn]] void refuse(const char* format, nb::handle name) const {
    PyErr_Format(PyExc_TypeError, format, kernel_name_.ptr(), name.ptr());
    throw nb::python_error();
  }

  Bound bind(Call call) const {
    Bound bound{std::vector<nb::handle>(rules_.size())};
    if (starred_ >= 0) {
      const size_t named = std::min<size_t>(starred_, call.positional.size());
      nb::list rest;
      for (PyObject* value : call.positional.subspan(named)) rest.append(nb::handle(value));
      bound.values[starred_] = bound.gathered = nb::tuple(rest);
      call.positional = call.positional.first(named);
    }
    if (call.positional.size() > rules_.size()) {
      raise_error(PyExc_TypeError, nb::cast<std::string>(kernel_name_) + "() takes " +
                                       std::to_string(rules_.size()) +
                                       " arguments, but was given " +
                                       std::to_string(call.positional.size()));
    }
    std::ranges::copy(call.positional, bound.values.begin());
    for (Py_ssize_t i = 0; i < call.keyword_count(); ++i) {
      const nb::handle name = PyTuple_GetItem(call.keywords, i);
      PyObject* position = PyDict_GetItem(positions_.ptr(), name.ptr());
      const size_t index = position != nullptr ? PyLong_AsSize_t(position) : 0;
      if (position == nullptr || rules_[index].is_option) {
        bound.options.emplace_back(name, call.keyword_values[i]);
      }
      if (position == nullptr) continue;
      nb::handle& value = bound.values[index];
      if (value.is_valid()) refuse("%S() got multiple values for argument %R", name);
      value = call.keyword_values[i];
    }
    for (size_t index = call.positional.size(); index < rules_.size(); ++index) {
      if (bound.values[index].is_valid()) continue;
      if (!defaults_[index].is_valid()) refuse("%S() is missing its argument %R", names_[index]);
      bound.values[index] = defaults_[index];
    }
    return bound;
  }

  Specialiser specialise(const Bound& bound, nb::list* found) const {
    Specialiser specialiser(rules_.size(), constant_ids_);
    nb::handle name;
    try {
      for (size_t index = 0; index < rules_.size(); ++index) {
        name = PyTuple_GetItem(names_.ptr(), index);
        specialiser.arguments.begin_parameter(index);
        specialiser.add(bound.values[index], rules_[index], found);
      }
      for (const auto& [option, value] : bound.options) {
        name = option;
        specialiser.add_constant(option);
        if (!nb::isinstance<nb::dict>(value)) {
          specialiser.add_constant(value);
        } else {
          specialiser.add_constant(checked(PyDict_Items(value.ptr())));
        }
      }
    } catch (nb::python_error& error) {
      blame(error, kernel_name_, name);
    }
    return specialiser;
  }

  /// Finds where the data is, and ends the key with all else that chooses a kernel.
  int place(Specialiser& specialiser) const {
    static const nb::handle default_device = helper("default_device");
    int device = specialiser.arguments.device(names_);
    if (device == kAnywhere) device = nb::cast<int>(default_device());
    specialiser.key.push_back(static_cast<uint64_t>(device));
    specialiser.key.push_back(static_cast<uint64_t>(specialiser.arguments.framework));
    specialiser.key.push_back(settings_id());
    return device;
  }

  nb::tuple description_of(const Bound& bound) const {
    nb::list found;
    Specialiser specialiser = specialise(bound, &found);
    nb::dict options;
    for (const auto& [name, value] : bound.options) options[name] = value;
    return nb::make_tuple(values_of(bound), found, options, place(specialiser),
                          specialiser.arguments.framework);
  }

  Entry prepare(const Bound& bound, const Key& key) {
    const nb::object made = owner_.attr("_prepare_launch")(*description_of(bound));
    Entry entry{made[0], made[1], made[2]};
    ensure(entry.launcher.is_none() || nb::isinstance<Launcher>(entry.launcher), "no launcher");
    if (!entry.kernel.is_none()) entries_.try_emplace(key, entry);
    return entry;
  }

  void check_globals() const {
    const nb::tuple watched = watched_;
    for (const nb::handle global : watched) {
      const PyObject* now =
          bound_to(PyTuple_GetItem(global.ptr(), 0), PyTuple_GetItem(global.ptr(), 1));
      if ((now != nullptr ? now : Py_NotImplemented) == PyTuple_GetItem(global.ptr(), 2)) continue;
      owner_.attr("_review_globals")();
      return;
    }
  }

  static nb::tuple values_of(const Bound& bound) {
    nb::list values;
    for (const nb::handle value : bound.values) values.append(value);
    return nb::tuple(values);
  }

  nb::dict by_name(const Bound& bound) const {
    nb::dict named;
    for (size_t index = 0; index < bound.values.size(); ++index) {
      named[nb::handle(PyTuple_GetItem(names_.ptr(), index))] = bound.values[index];
    }
    return named;
  }

  nb::object owner_;
  nb::object kernel_name_;
  int starred_;
  nb::tuple names_;
  nb::dict positions_;
  std::vector<Rule> rules_;
  std::vector<nb::object> defaults_;
  nb::dict constant_ids_;
  nb::tuple watched_;
  std::unordered_map<Key, Entry, KeyHash> entries_;
};

/// An entry point in Python's own calling convention, which passes keywords with no dictionary.
template <nb::object (Dispatcher::*method)(Call)>
PyObject* vectorcall(PyObject* self, PyObject* const* values, Py_ssize_t count,
                     PyObject* keywords) {
  try {
    park_thread_at_exit();
    const Call call{{values, static_cast<size_t>(count)}, values + count, keywords};
    return (nb::inst_ptr<Dispatcher>(self)->*method)(call).release().ptr();
  } catch (...) {
    // Only a function that nanobind calls has its exceptions translated.
    const auto rethrow = [thrown = std::current_exception()] { std::rethrow_exception(thrown); };
    return PyObject_CallNoArgs(nb::cpp_function(rethrow).ptr());
  }
}

template <nb::object (Dispatcher::*method)(Call)>
PyMethodDef method_named(const char* name) {
  const auto erased = reinterpret_cast<void (*)()>(vectorcall<method>);
  return {name, reinterpret_cast<PyCFunction>(erased), METH_FASTCALL | METH_KEYWORDS, nullptr};
}

int traverse_dispatcher(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Dispatcher>(self)->traverse(visit, arg) : 0;
}

int clear_dispatcher(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<Dispatcher>(self)->drop_references();
  return 0;
}

}  // namespace

void bind_dispatcher(nb::module_& module) {
  static std::array<PyMethodDef, 3> methods = {method_named<&Dispatcher::launch>("launch"),
                                               method_named<&Dispatcher::describe>("describe")};
  static const std::array<PyType_Slot, 4> slots = {{
      {Py_tp_methods, methods.data()},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse_dispatcher)},
      {Py_tp_clear, reinterpret_cast<void*>(clear_dispatcher)},
  }};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, const nb::list&, int>())
      .def("watch", &Dispatcher::watch)
      .def("forget", &Dispatcher::forget);
  module.def("announce_settings", [](std::string text) { python_settings() = std::move(text); });
}

}  // namespace despina::python
