#pragma once

#include <cstdint>
#include <string>

#include "support/digest.h"

namespace despina::support::cache {

/// Bounds the folder of code. Processes share no count and no lock: now and then one measures the
/// folder and unlinks what was used longest ago, which does no harm to one that is reading it.
class CodeLimit {
 public:
  /// Reads DESPINA_CACHE_SIZE. Throws Error if that is no size.
  CodeLimit();

  bool admits(size_t payload_bytes) const;
  /// To be called when an entry has been written.
  void enforce(const std::string& folder, const Digest& key, size_t payload_bytes) const;

 private:
  uint64_t bytes_;
};

}  // namespace despina::support::cache
