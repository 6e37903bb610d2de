// The front end's operations as methods of `Program`.
//
// A Python tensor is an object with a `handle` (its value's id) and a `code` (its DType's). Each
// argument is converted by the type of its C++ parameter, and one of the wrong sort is a mistake in
// the user's kernel, so the errors here are worded for the user.

#include <nanobind/stl/string.h>

#include <type_traits>
#include <utility>

#include "front/authored.h"
#include "front/control.h"
#include "front/operations.h"
#include "python/bindings.h"
#include "python/gil.h"

namespace despina::python {
namespace {

namespace nb = nanobind;
using namespace front;

/// Set once, on import of the language, and never released.
nb::handle tensor_class;

bool is_tensor(nb::handle object) {
  return object.type().is(tensor_class);
}

[[noreturn]] void refuse(const std::string& expected, nb::handle object) {
  if (object.is_none()) {
    throw CompileError("expected " + expected +
                       ", but got None\nIf this is an optional argument, use it under `if ... is "
                       "not None:`; if it is a function's result, return one.");
  }
  const std::string shown = nb::repr(object).c_str();
  if (!is_tensor(object)) throw CompileError("expected " + expected + ", but got " + shown);
  throw CompileError("expected " + expected + ", but got " + shown +
                     ", whose value is known only at run time; annotate the parameter or variable "
                     "that it comes from with tl.constexpr");
}

Literal integer_literal(nb::handle object) {
  int64_t value = 0;
  if (nb::try_cast(object, value)) return Literal::of(value);
  uint64_t large = 0;
  if (nb::try_cast(object, large)) return {Kind::Integer, large, static_cast<double>(large)};
  refuse("an integer of at most 64 bits", object);
}

/// `As<T>` selects the conversion to T.
template <typename T>
using As = std::type_identity<T>;

Operand read(Program& /*program*/, nb::handle object, As<Operand> /*type*/) {
  if (is_tensor(object)) {
    return Tensor{{nb::cast<uint32_t>(object.attr("handle"))},
                  DType(nb::cast<uint32_t>(object.attr("code")))};
  }
  if (PyFloat_Check(object.ptr())) return Literal{Kind::Float, 0, PyFloat_AsDouble(object.ptr())};
  if (!PyLong_Check(object.ptr())) refuse("a tensor or a number", object);
  Literal literal = integer_literal(nb::steal(PyNumber_Long(object.ptr())));
  if (PyBool_Check(object.ptr())) literal.kind = Kind::Bool;
  return literal;
}

Tensor read(Program& program, nb::handle object, As<Tensor> /*type*/) {
  return to_tensor(program, read(program, object, As<Operand>()));
}

std::optional<Tensor> read(Program& program, nb::handle object,
                           As<std::optional<Tensor>> /*type*/) {
  if (object.is_none()) return std::nullopt;
  return read(program, object, As<Tensor>());
}

int64_t read(Program& /*program*/, nb::handle object, As<int64_t> /*type*/) {
  int64_t value = 0;
  if (is_tensor(object) || PyIndex_Check(object.ptr()) == 0 || !nb::try_cast(object, value)) {
    refuse("a constexpr integer", object);
  }
  return value;
}

bool read(Program& /*program*/, nb::handle object, As<bool> /*type*/) {
  if (is_tensor(object)) refuse("a constexpr bool", object);
  return static_cast<bool>(nb::bool_(object));
}

std::string_view read(Program& /*program*/, nb::handle object, As<std::string_view> /*type*/) {
  if (object.is_none()) return "";
  if (!nb::isinstance<nb::str>(object)) refuse("a string", object);
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), nullptr);
  if (text == nullptr) nb::raise_python_error();
  return text;
}

DType read(Program& /*program*/, nb::handle object, As<DType> /*type*/) {
  if (!nb::hasattr(object.type(), "native_code")) refuse("a dtype such as tl.float32", object);
  return DType(nb::cast<uint32_t>(object.attr("native_code")));
}

RegionId read(Program& /*program*/, nb::handle object, As<RegionId> /*type*/) {
  return static_cast<RegionId>(nb::cast<uint32_t>(object));
}

template <typename T>
std::vector<T> read(Program& program, nb::handle object, As<std::vector<T>> /*type*/) {
  if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr()))
    refuse("a tuple or list", object);
  std::vector<T> items;
  for (const nb::handle item : object) items.push_back(read(program, item, As<T>()));
  return items;
}

nb::object written(Tensor tensor) {
  return tensor_class(tensor.value.id, tensor.dtype.code());
}

nb::object written(bool value) {
  return nb::bool_(value);
}

nb::object written(int64_t value) {
  return nb::int_(value);
}

nb::object written(RegionId region) {
  return nb::int_(static_cast<uint32_t>(region));
}

template <typename T>
nb::object written(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(written(item));
  return nb::tuple(list);
}

using ProgramClass = nb::class_<Program>;

template <typename Result, typename... Parameters, size_t... Index>
nb::object call(Result (*function)(Program&, Parameters...), Program& program,
                const nb::args& arguments, std::index_sequence<Index...> /*positions*/) {
  park_thread_at_exit();
  ensure(arguments.size() == sizeof...(Parameters), "wrong number of arguments");
  if constexpr (std::is_void_v<Result>) {
    function(program, read(program, arguments[Index], As<std::decay_t<Parameters>>())...);
    return nb::none();
  } else {
    return written(
        function(program, read(program, arguments[Index], As<std::decay_t<Parameters>>())...));
  }
}

template <typename Result, typename... Parameters>
void expose(ProgramClass& type, const char* name, Result (*function)(Program&, Parameters...)) {
  type.def(name, [function](Program& program, const nb::args& arguments) {
    return call(function, program, arguments, std::index_sequence_for<Parameters...>());
  });
}

Tensor add_parameter(Program& program, std::string_view name, DType dtype, int64_t divisibility,
                     bool non_negative) {
  const auto power_of_two = static_cast<int>(divisibility & -divisibility);
  return program.add_parameter({std::string(name), std::max(power_of_two, 1), non_negative}, dtype);
}

bool is_argument(Program& program, Tensor tensor) {
  return program.is_argument(tensor.value);
}

void exit_program(Program& program) {
  program.builder().effect(ir::Opcode::Exit, {});
}

void expose_values(ProgramClass& type) {
  expose(type, "to_tensor", to_tensor);
  expose(type, "full", full);
  expose(type, "cast", front::cast);
  expose(type, "bitcast", bitcast);
  expose(type, "binary", binary);
  expose(type, "compare", compare);
  expose(type, "unary", unary);
  expose(type, "math", math_function);
  expose(type, "promote_together", promote_together);
  expose(type, "fma", front::fma);
  expose(type, "where", where);
  expose(type, "shape_of", shape_of);
  expose(type, "broadcast_to", broadcast_to);
  expose(type, "broadcast_together", broadcast_together);
  expose(type, "arange", arange);
  expose(type, "reshape", reshape);
  expose(type, "permute", permute);
  expose(type, "join", join);
  expose(type, "split", split);
  expose(type, "gather", gather);
  expose(type, "position", position);
  expose(type, "extract", extract);
  expose(type, "slice", front::slice);
  expose(type, "concat", concat);
  expose(type, "histogram", histogram);
  expose(type, "hint", hint);
  expose(type, "dot", dot);
  expose(type, "scaled_dot", scaled_dot);
}

void expose_effects(ProgramClass& type) {
  expose(type, "load", load);
  expose(type, "store", store);
  expose(type, "atomic", atomic);
  expose(type, "atomic_cas", atomic_cas);
  expose(type, "barrier", barrier);
  expose(type, "program_id", program_id);
  expose(type, "num_programs", num_programs);
  expose(type, "clock", front::clock);
  expose(type, "assert_that", assert_that);
  expose(type, "assume", assume);
  expose(type, "print", front::print);
  expose(type, "library_call", library_call);
  expose(type, "inline_asm", inline_asm);
}

void expose_authored(ProgramClass& type) {
  expose(type, "set_warps", set_warps);
  expose(type, "set_cluster", set_cluster);
  expose(type, "allocate_words", allocate_words);
  expose(type, "view", view_of_words);
  expose(type, "allocate_columns", allocate_columns);
  expose(type, "window_on_columns", window_on_columns);
  expose(type, "add_tensor_map", add_tensor_map);
  expose(type, "is_described_map", is_described_map);
  expose(type, "add_scheduled", add_scheduled);
  expose(type, "wait_for_products", wait_for_products);
  expose(type, "place_assembly", place_assembly);
  expose(type, "fork", fork_workers);
}

void expose_control(ProgramClass& type) {
  expose(type, "is_argument", is_argument);
  expose(type, "open_region", open_region);
  expose(type, "close_region", close_region);
  expose(type, "inline_region", inline_region);
  expose(type, "as_condition", as_condition);
  expose(type, "make_if", make_if);
  expose(type, "loop_bounds", loop_bounds);
  expose(type, "make_for", make_for);
  expose(type, "make_while", make_while);
  expose(type, "make_reduce", make_reduce);
  expose(type, "make_scan", make_scan);
  expose(type, "map_region", map_region);
  expose(type, "exit", exit_program);
}

}  // namespace

void bind_front(nb::module_ module) {
  module.def("set_tensor_class", [](nb::handle type) { tensor_class = type.inc_ref(); });
  ProgramClass type(module, "Program");
  type.def(nb::init<std::string, bool>())
      .def("value_count", &Program::value_count)
      .def("enter_function",
           [](Program& self, const nb::bytes& file, const std::string& name) {
             self.enter_function(file.c_str(), name);
           })
      .def("leave_function", &Program::leave_function)
      .def("move_to", &Program::move_to)
      .def("finish", &Program::finish);
  expose(type, "add_parameter", add_parameter);
  expose_values(type);
  expose_effects(type);
  expose_control(type);
  expose_authored(type);
}

}  // namespace despina::python
