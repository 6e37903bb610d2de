#include "decode.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "fault.h"

namespace executor {

Mnemonic::Mnemonic(std::string_view text) : text_(text), name_(text.substr(0, text.find('.'))) {
  for (text.remove_prefix(name_.size()); !text.empty(); text.remove_prefix(words_.back().size())) {
    text.remove_prefix(1);
    words_.push_back(text.substr(0, text.find('.')));
  }
}

bool Mnemonic::has(std::string_view word) const {
  return std::ranges::count(words_, word) != 0;
}

bool Mnemonic::is_on_floats() const {
  const std::optional<Type> last = words_.empty() ? std::nullopt : type_named(words_.back());
  return last && last->is_float();
}

bool Mnemonic::take(std::string_view word) {
  return !take_any({word}).empty();
}

std::string_view Mnemonic::take_any(std::initializer_list<std::string_view> choices) {
  const auto found = std::ranges::find_first_of(words_, choices);
  if (found == words_.end()) return {};
  const std::string_view word = *found;
  words_.erase(found);
  return word;
}

std::optional<std::string_view> Mnemonic::take_after(std::string_view prefix) {
  for (const std::string_view word : words_) {
    if (word.starts_with(prefix)) return take_any({word}).substr(prefix.size());
  }
  return std::nullopt;
}

int Mnemonic::take_count(char letter, int otherwise) {
  for (int count = 1; count <= 128; count *= 2) {
    if (take(letter + std::to_string(count))) return count;
  }
  return otherwise;
}

std::array<int, 3> Mnemonic::take_shape() {
  for (const std::string_view word : words_) {
    int m = 0;
    int n = 0;
    int k = 0;
    if (std::sscanf(std::string(word).c_str(), "m%dn%dk%d", &m, &n, &k) < 2) continue;
    take(word);
    return {m, n, k};
  }
  refuse();
}

Type Mnemonic::take_type() {
  for (const std::string_view word : words_) {
    if (type_named(word)) return type(take_any({word}));
  }
  refuse();
}

Space Mnemonic::take_space() {
  const std::string_view word =
      take_any({"global", "const", "shared", "shared::cta", "shared::cluster", "local", "param",
                "param::entry", "param::func"});
  if (word.empty()) return Space::Generic;
  if (word.starts_with("param")) return Space::Parameter;
  if (word.starts_with("shared")) return word.ends_with("cluster") ? Space::Cluster : Space::Shared;
  return word == "local" ? Space::Local : Space::Global;
}

std::optional<Rounding> Mnemonic::take_rounding(std::string_view suffix) {
  using enum Rounding;
  static constexpr std::pair<std::string_view, Rounding> kNames[] = {
      {"rn", Nearest}, {"rna", NearestAway}, {"rz", Zero}, {"rm", Down}, {"rp", Up}};
  for (const auto& [word, rounding] : kNames) {
    if (take(concat(word, suffix))) return rounding;
  }
  return std::nullopt;
}

void Mnemonic::require(std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (!take(word)) refuse();
  }
}

void Mnemonic::ignore_scope() {
  take_any({"cta", "cluster", "gpu", "sys"});
}

void Mnemonic::ignore_cache_hints() {
  take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  take("nc");
  std::erase_if(words_, [](std::string_view word) {
    return word.starts_with("L1::") || word.starts_with("L2::");
  });
}

void Mnemonic::refuse() const {
  fail("unknown instruction '", text_, "'");
}

Behaviour decode(std::string_view text) {
  Mnemonic mnemonic(text);
  for (const auto family :
       {decode_move, decode_control, decode_launch_control, decode_collective, decode_memory,
        decode_barrier, decode_copy, decode_tensor_map, decode_warp_matrix, decode_wgmma,
        decode_tcgen05, decode_float, decode_integer}) {
    const Decoded behaviour = family(mnemonic);
    if (behaviour && mnemonic.is_used_up()) return *behaviour;
    if (behaviour) break;
  }
  mnemonic.refuse();
}

Behaviour no_effect() {
  return {[](Step&) {}};
}

}  // namespace executor
