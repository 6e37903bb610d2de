#pragma once

// The checker's records are dataclasses in Python; these read them.

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "toolchain/find.h"
#include "toolchain/text.h"

namespace despina::python::records {

namespace nb = nanobind;

// File names need not be valid UTF-8, so text crosses in the encoding that Python gives to paths.

inline std::string text(nb::handle value) {
  const nb::object encoded = nb::steal(PyUnicode_EncodeFSDefault(value.ptr()));
  if (!encoded.is_valid()) throw nb::python_error();
  const auto bytes = nb::borrow<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

inline toolchain::Strings texts(nb::handle values) {
  toolchain::Strings list;
  for (const nb::handle value : values) list.push_back(text(value));
  return list;
}

inline nb::object to_python(std::string_view value) {
  return nb::steal(PyUnicode_DecodeFSDefaultAndSize(value.data(), std::ssize(value)));
}

inline nb::list to_python(const toolchain::Strings& values) {
  nb::list list;
  for (const std::string& value : values) list.append(to_python(value));
  return list;
}

/// Reads the fields of a Python object.
struct Record {
  nb::handle object;

  std::string operator[](const char* field) const { return text(nb::getattr(object, field)); }
  nb::object get(const char* field) const { return nb::getattr(object, field); }
  toolchain::Strings list(const char* field) const { return texts(get(field)); }
  bool flag(const char* field) const { return nb::cast<bool>(get(field)); }
  uint64_t number(const char* field) const { return nb::cast<uint64_t>(get(field)); }
  toolchain::Version version(const char* field) const {
    return toolchain::Version::parse((*this)[field]).value_or(toolchain::Version{});
  }
};

inline toolchain::Environment environment_from(Record record) {
  return {.variables = record.list("variables"),
          .package_folders = record.list("package_folders"),
          .prefix = record["prefix"],
          .root = record["root"]};
}

void bind_loading(nb::module_& module);

}  // namespace despina::python::records
