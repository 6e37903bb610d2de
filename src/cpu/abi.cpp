#include "cpu/abi.h"

#include <cstring>
#include <type_traits>

namespace despina::cpu {
namespace {

constexpr int64_t kVersion = 1;

struct Encoder {
  std::string bytes;

  void number(int64_t& value) { bytes.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void characters(std::string& text) { bytes += text; }
};

struct Decoder {
  std::string_view bytes;

  void number(int64_t& value) { take(&value, sizeof value); }
  void characters(std::string& text) { take(text.data(), text.size()); }

  void take(void* to, size_t size) {
    if (size > bytes.size()) throw ToolError("a compiled kernel's description is cut short");
    std::memcpy(to, bytes.data(), size);
    bytes.remove_prefix(size);
  }
};

/// Passes every field through `archive`, which either reads or writes it.
template <typename Archive, typename T>
void transfer(Archive& archive, T& value) {
  const auto fields = [&](auto&... each) { (transfer(archive, each), ...); };
  if constexpr (std::is_scalar_v<T>) {
    auto number = static_cast<int64_t>(value);
    archive.number(number);
    value = static_cast<T>(number);
  } else if constexpr (std::is_same_v<T, Manifest>) {
    fields(value.parameters, value.scratch_bytes, value.work, value.waits, value.sites);
  } else if constexpr (std::is_same_v<T, Site>) {
    fields(value.code, value.text, value.frames, value.attributes, value.shape, value.scalars);
  } else if constexpr (std::is_same_v<T, SourceFrame>) {
    fields(value.file, value.function, value.line, value.column);
  } else {
    size_t size = value.size();
    fields(size);
    value.resize(size);
    if constexpr (std::is_same_v<T, std::string>) {
      archive.characters(value);
    } else {
      for (auto& element : value) fields(element);
    }
  }
}

}  // namespace

std::string Manifest::encode() const {
  Encoder encoder;
  int64_t version = kVersion;
  Manifest copy = *this;
  transfer(encoder, version);
  transfer(encoder, copy);
  return encoder.bytes;
}

Manifest Manifest::decode(std::string_view bytes) {
  Decoder decoder{bytes};
  int64_t version = 0;
  transfer(decoder, version);
  if (version != kVersion) throw ToolError("the kernel was compiled by another version of Despina");
  Manifest manifest;
  transfer(decoder, manifest);
  return manifest;
}

}  // namespace despina::cpu
