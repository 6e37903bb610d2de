#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "despina/error.h"

// A record is a run of fields, each its length, a colon and its bytes.

namespace despina::support {

inline void put_field(std::string& record, std::string_view field) {
  record.append(std::to_string(field.size())).append(":").append(field);
}

inline std::string take_field(std::string_view& record) {
  size_t size = 0;
  const auto parsed = std::from_chars(record.data(), record.data() + record.size(), size);
  const auto start = static_cast<size_t>(parsed.ptr - record.data()) + 1;
  ensure(parsed.ec == std::errc() && start + size <= record.size(), "a record is cut short");
  std::string field(record.substr(start, size));
  record.remove_prefix(start + size);
  return field;
}

inline void put_number(std::string& record, int64_t number) {
  put_field(record, std::to_string(number));
}

template <typename Number>
Number take_number(std::string_view& record) {
  return static_cast<Number>(std::stoll(take_field(record)));
}

}  // namespace despina::support
