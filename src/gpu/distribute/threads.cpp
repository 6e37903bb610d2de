#include "gpu/distribute/threads.h"

#include <algorithm>
#include <map>
#include <utility>

namespace despina::gpu {

using namespace ir;

void ThreadBuilder::serve(Block role, int first_thread) {
  block = role;
  exchanges.serve(role);
  first_thread_ = first_thread;
  uniform_thread_id_ = {};
}

Value ThreadBuilder::thread_id() {
  const Value in_program = make(Opcode::ThreadId, Scalar::I32, {});
  if (first_thread_ == 0) return in_program;
  // The mask keeps true the range that is deduced from the count of the role's threads.
  const int last = block.threads() - 1;
  return binary(Opcode::And, binary(Opcode::Add, in_program, -first_thread_ & last), last);
}

Value ThreadBuilder::sum_of_bits(Value number, int limit, std::span<const uint32_t> terms) {
  // Bits that move the same distance move together.
  std::map<int, uint32_t> moved_by;
  for (int t = 0; t < static_cast<int>(terms.size()); ++t) {
    for (const int bit : bits_of(terms[t])) moved_by[bit - t] |= mask_of(t);
  }
  Value sum = i32(0);
  for (const auto& [distance, bits] : moved_by) {
    const bool is_whole = static_cast<int>(bits) == limit - 1;
    const Value part = is_whole ? number : binary(Opcode::And, number, bits);
    const Opcode shift = distance < 0 ? Opcode::ShrU : Opcode::Shl;
    sum = binary(Opcode::Xor, sum, binary(shift, part, std::abs(distance)));
  }
  return sum;
}

Value ThreadBuilder::thread_sum(std::span<const uint32_t> terms) {
  return sum_of_bits(thread_id(), block.threads(), terms);
}

Value ThreadBuilder::warp_sum(std::span<const uint32_t> terms) {
  if (std::ranges::all_of(terms, [](uint32_t term) { return term == 0; })) return i32(0);
  if (!uniform_thread_id_) {
    const Outside at_top(*this, 0);
    uniform_thread_id_ = shuffle(ShuffleKind::Index, thread_id(), i32(0));
  }
  return sum_of_bits(uniform_thread_id_, block.threads(), terms);
}

Value ThreadBuilder::first_index(const Layout& layout) {
  std::array<uint32_t, kMaxThreadBits> terms{};
  std::ranges::transform(layout.thread, terms.begin(), mask_of);
  return thread_sum(terms);
}

Value ThreadBuilder::thread_bit(int bit) {
  return compare(Predicate::Ne, binary(Opcode::And, thread_id(), mask_of(bit)), 0);
}

Value ThreadBuilder::is_owner(const Layout& layout) {
  return compare(Predicate::Eq, binary(Opcode::And, thread_id(), copy_bits(block, layout)), 0);
}

Value ThreadBuilder::shuffle(ShuffleKind kind, Value value, Value lane) {
  if (constant_of(value)) return value;
  const Scalar original = scalar(value);
  const Scalar integer = integer_of_width(bit_width(original));
  const auto exchange = [&](Value word) {
    return make(Opcode::Shuffle, Scalar::I32, {word, lane}, {attribute(kind)});
  };
  const Value bits = cast(Opcode::Bitcast, value, integer);
  if (integer == Scalar::I64) {
    const Values halves = from_words({&bits, 1}, Scalar::I32);
    const Value whole = make(Opcode::Pack, integer, {exchange(halves[0]), exchange(halves[1])});
    return cast(Opcode::Bitcast, whole, original);
  }
  const Value word = exchange(cast(Opcode::ZExt, bits, Scalar::I32));
  return cast(Opcode::Bitcast, cast(Opcode::Trunc, word, integer), original);
}

std::vector<Type> ThreadBuilder::word_types(Scalar element, size_t count) {
  const size_t width = bit_width(element);
  if (width >= 32 || count == 1) return {count, element};
  const size_t word_width = std::min<size_t>(width * count, 32);
  return {width * count / word_width, integer_of_width(static_cast<int>(word_width))};
}

Values ThreadBuilder::to_words(std::span<const Value> elements) {
  const std::vector<Type> types = word_types(scalar(elements[0]), elements.size());
  if (types.size() == elements.size()) return {elements.begin(), elements.end()};
  const size_t in_word = elements.size() / types.size();
  Values words;
  for (size_t i = 0; i < types.size(); ++i) {
    const auto parts = elements.subspan(i * in_word, in_word);
    words.push_back(make(Opcode::Pack, types[i], {parts.begin(), parts.end()}));
  }
  return words;
}

Values ThreadBuilder::from_words(std::span<const Value> words, Scalar element) {
  const std::vector<Type> parts(bit_width(scalar(words[0])) / bit_width(element), element);
  Values elements;
  for (const Value word : words) {
    if (parts.size() == 1) {
      elements.push_back(cast(Opcode::Bitcast, word, element));
      continue;
    }
    const Values unpacked = add({.code = Opcode::Unpack, .operands = {word}}, parts);
    elements.insert(elements.end(), unpacked.begin(), unpacked.end());
  }
  return elements;
}

int ThreadBuilder::take_scratch(const Type& type) {
  ensure(!scratch.empty() && function().buffers[scratch.front()].bytes == type.bytes(),
         "an operation lacks the scratch that it needs");
  const int buffer = scratch.front();
  scratch.pop_front();
  return buffer;
}

Value ThreadBuilder::buffer_base(int buffer) {
  return make(Opcode::SharedBase, Scalar::I32, {}, {buffer});
}

}  // namespace despina::gpu
