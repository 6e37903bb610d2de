// The IR's Python face, and the translation of Despina's exceptions.

#include <nanobind/stl/string.h>

#include <exception>

#include "despina/error.h"
#include "despina/ir/function.h"
#include "despina/ir/text.h"
#include "despina/ir/verify.h"
#include "python/bindings.h"

namespace despina::python {
namespace {

namespace nb = nanobind;

/// Messages quote users' text and tools' output, which need not be UTF-8.
nb::object text_of(const std::string& bytes) {
  return nb::steal(
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

nb::list frames_of(const SourceError& error) {
  nb::list frames;
  for (const SourceFrame& frame : error.frames) {
    frames.append(
        nb::make_tuple(text_of(frame.file), text_of(frame.function), frame.line, frame.column));
  }
  return frames;
}

template <typename... Arguments>
void raise_as(const char* name, const Arguments&... arguments) {
  const nb::object type = nb::module_::import_("despina.errors").attr(name);
  PyErr_SetObject(type.ptr(), type(arguments...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const KernelFault& error) {
    raise_as("KernelFault", text_of(error.what()), frames_of(error));
  } catch (const SourceError& error) {
    raise_as("CompilationError", nb::none(), nb::none(), text_of(error.what()), frames_of(error));
  } catch (const OutOfResources& error) {
    raise_as("OutOfResources", error.required, error.limit, error.resource, text_of(error.what()));
  } catch (const ToolError& error) {
    raise_as("ToolError", text_of(error.what()));
  } catch (const InternalError& error) {
    raise_as("InternalError", text_of(error.what()));
  } catch (const Error& error) {
    raise_as("DespinaError", text_of(error.what()));
  }
}

/// (name, type, divisibility) for each.
nb::list parameters_of(const ir::Function& function) {
  nb::list parameters;
  for (size_t index = 0; index < function.parameters.size(); ++index) {
    const ir::Parameter& parameter = function.parameters[index];
    const ir::Type& type = function.type(function.body.arguments[index]);
    parameters.append(nb::make_tuple(parameter.name, type.text(), parameter.divisibility));
  }
  return parameters;
}

}  // namespace

void bind_ir(nb::module_ module) {
  nb::register_exception_translator(translate);
  nb::class_<ir::Function>(module, "Function")
      .def_rw("name", &ir::Function::name)
      .def_prop_ro("parameters", parameters_of)
      .def("verify", [](const ir::Function& function) { ir::verify(function); })
      .def("__str__", [](const ir::Function& function) { return text_of(ir::print(function)); });
}

}  // namespace despina::python
