#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "module.h"
#include "numbers.h"

namespace executor {

enum class Space : uint8_t { Generic, Global, Shared, Cluster, Local, Parameter };

/// The words of an instruction's name. A decoder takes those that it honours or knows to be mere
/// hints. Any that is left makes the instruction unknown.
class Mnemonic {
 public:
  explicit Mnemonic(std::string_view text);

  std::string_view name() const { return name_; }
  bool is_used_up() const { return words_.empty(); }
  bool has(std::string_view word) const;
  /// Whether the last type is a float's.
  bool is_on_floats() const;

  bool take(std::string_view word);
  /// The first of its words that is among these, or an empty one.
  std::string_view take_any(std::initializer_list<std::string_view> choices);
  /// What follows the prefix in the first word that has it.
  std::optional<std::string_view> take_after(std::string_view prefix);
  /// From a word such as `x4`.
  int take_count(char letter, int otherwise);
  /// The numbers of a word such as `m16n8k8`.
  std::array<int, 3> take_shape();
  Type take_type();
  Space take_space();
  std::optional<Rounding> take_rounding(std::string_view suffix = "");
  void require(std::initializer_list<std::string_view> words);
  /// Global memory is sequentially consistent here, and has no caches.
  void ignore_scope();
  void ignore_cache_hints();

  [[noreturn]] void refuse() const;

 private:
  std::string_view text_;
  std::string_view name_;
  std::vector<std::string_view> words_;
};

/// A decoder gives nothing for an instruction of another family, and takes no word from it.
using Decoded = std::optional<Behaviour>;

Decoded decode_integer(Mnemonic& mnemonic);
Decoded decode_float(Mnemonic& mnemonic);
Decoded decode_move(Mnemonic& mnemonic);
Decoded decode_control(Mnemonic& mnemonic);
Decoded decode_launch_control(Mnemonic& mnemonic);
Decoded decode_collective(Mnemonic& mnemonic);
Decoded decode_memory(Mnemonic& mnemonic);
Decoded decode_barrier(Mnemonic& mnemonic);
Decoded decode_copy(Mnemonic& mnemonic);
Decoded decode_tensor_map(Mnemonic& mnemonic);
Decoded decode_warp_matrix(Mnemonic& mnemonic);
Decoded decode_wgmma(Mnemonic& mnemonic);
Decoded decode_tcgen05(Mnemonic& mnemonic);

Behaviour decode_tcgen05_mma(Mnemonic& mnemonic, int blocks);

Behaviour decode(std::string_view text);

/// For hints.
Behaviour no_effect();

}  // namespace executor
