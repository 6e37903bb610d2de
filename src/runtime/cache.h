#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/digest.h"

/// The disk cache. An entry is one file, checksummed and published by rename, so that readers see
/// all of it or nothing. Nothing here throws: a damaged, full or read-only cache costs time only.
namespace despina::runtime::cache {

/// Read from the environment at each call. Empty if no variable names a place.
std::string directory();

/// Starts a key for entries of one kind that only this build of Despina may read back.
Hasher key_for_this_build(std::string_view kind);

std::optional<std::string> load(const Digest& key);

/// Returns whether the entry was written.
bool store(const Digest& key, std::string_view bytes);

/// The entry, or else what `make` returns, which is stored. TRITON_ALWAYS_COMPILE skips the entry.
std::string load_or_make(const Digest& key, const std::function<std::string()>& make);

}  // namespace despina::runtime::cache
