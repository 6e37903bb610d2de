#include "ir/map_arguments.h"

#include "despina/ir/builder.h"

namespace despina::ir {

void map_arguments(std::span<const Scalar> types, std::span<const uint64_t> words,
                   std::span<int64_t> numbers) {
  ensure(words.size() == types.size(), "wrong number of arguments");
  constexpr uint64_t kBaseAlignment = 16;
  uint64_t stand_in = 0;
  for (size_t i = 0; i < words.size() && stand_in == 0; ++i) {
    if (types[i] == Scalar::Ptr) stand_in = words[i] - words[i] % kBaseAlignment;
  }
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_null = types[i] == Scalar::Ptr && words[i] == 0;
    numbers[i] = sign_extended(is_null ? stand_in : words[i], types[i]);
  }
}

}  // namespace despina::ir
