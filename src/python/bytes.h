#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <string>
#include <string_view>

#include "python/gil.h"

namespace despina::python {

inline std::string_view view_of(const nanobind::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

/// Runs `make` while other Python threads go on, and gives its text as bytes.
inline nanobind::bytes unlocked_bytes(const std::function<std::string()>& make) {
  std::string text;
  {
    const Compiling compiling;
    text = make();
  }
  return nanobind::bytes(text.data(), text.size());
}

}  // namespace despina::python
