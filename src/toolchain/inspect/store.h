#pragma once

#include <string>

#include "toolchain/inspect/closure.h"

namespace despina::toolchain {

/// The closure of a store path, found as Nix finds it after a build: by the hashes of other store
/// paths in its files. This serves stores that have no database, as in container images.
Closure scan_store_closure(const std::string& store_path);

/// Marks the references that each path's `nix-support/propagated-*` files name.
void mark_propagated_inputs(Closure& closure);

}  // namespace despina::toolchain
