#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "toolchain/version.h"

namespace despina::toolchain {

using Strings = std::vector<std::string>;

std::string concat(std::initializer_list<std::string_view> pieces);
std::string join(const Strings& pieces, std::string_view separator);

/// Joins the first few pieces with commas and counts the rest.
std::string abridge(const Strings& pieces, size_t shown = 3);

/// The non-empty pieces between any of the `separators`. They point into `text`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

bool contains(std::string_view text, std::string_view part);
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices);
std::string lower_case(std::string_view text);

/// What follows the first `marker`. Empty if there is none.
std::string_view after(std::string_view text, std::string_view marker);

/// What comes before the first of the `stops`, or all of `text`.
std::string_view until(std::string_view text, std::string_view stops);

/// The version right behind the first `marker`. Unknown if there is none.
Version version_after(std::string_view text, std::string_view marker);

/// Such as "1.4 GiB".
std::string human_size(uint64_t bytes);

}  // namespace despina::toolchain
