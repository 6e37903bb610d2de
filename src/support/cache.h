#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "support/digest.h"

/// The disk cache. An entry is one file, checksummed and published by rename, so that readers see
/// all of it or nothing. A damaged, full or read-only cache costs time only.
namespace despina::support::cache {

/// Read from the environment at each call. Empty if no variable names a place.
std::string directory();

/// Starts a key for entries of one kind that only this build of Despina may read back.
Hasher key_for_this_build(std::string_view kind);

/// Entries that are never dropped, such as the results of tuning.
std::optional<std::string> load(const Digest& key);
/// Returns whether the entry was written.
bool store(const Digest& key, std::string_view bytes);

/// An entry of code, or else what `make` returns, which is stored. TRITON_ALWAYS_COMPILE skips the
/// entry. Code has a folder of its own, from which the least used is dropped when it grows too big.
std::string load_or_make(const Digest& key, const std::function<std::string()>& make);

/// How often `load_or_make` has had to make, on any thread.
uint64_t misses();

}  // namespace despina::support::cache
