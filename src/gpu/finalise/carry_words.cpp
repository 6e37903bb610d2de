// A loop that carries narrow elements one by one, which came in a word or will leave in one, would
// double their registers. It would also wait for a load, only to take its word apart.

#include <algorithm>
#include <map>
#include <set>

#include "gpu/finalise/finalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// The positions among a loop's carried values of all parts of one word, or of one lone value.
using Positions = std::vector<size_t>;

/// The places of all the parts among a loop's values; none unless each has one of its own.
Positions positions_of(const Values& parts, const std::map<Value, size_t>& places) {
  std::set<size_t> distinct;
  Positions positions;
  for (const Value part : parts) {
    const auto found = places.find(part);
    if (found == places.end() || !distinct.insert(found->second).second) return {};
    positions.push_back(found->second);
  }
  return positions;
}

/// Each byte that the loop joins by Or to one of its own, and that one's place.
std::map<Value, size_t> gathered_bytes(const Function& function, const Region& body,
                                       const Definitions& definitions) {
  std::map<Value, size_t> gathered;
  for (size_t i = 0; i < body.yielded().size(); ++i) {
    const Op* op = definitions[body.yielded()[i].id];
    if (op == nullptr || op->code != Opcode::Or || function.scalar(op->result()) != Scalar::I8)
      continue;
    const auto own = std::ranges::find(op->operands, body.arguments[i + 1]);
    if (own == op->operands.end()) continue;
    const Value byte = op->operands[own == op->operands.begin() ? 1 : 0];
    const Op* cast = definitions[byte.id];
    gathered[cast != nullptr && cast->code == Opcode::Bitcast ? cast->operands[0] : byte] = i;
  }
  return gathered;
}

/// The words that the loop's body takes apart to yield or gather them, or puts together from its
/// arguments.
std::vector<Positions> words_of(const Function& function, const Region& body,
                                const Definitions& definitions) {
  std::map<Value, size_t> yielded;
  std::map<Value, size_t> received;
  for (size_t i = 0; i < body.yielded().size(); ++i) {
    yielded.try_emplace(body.yielded()[i], i);
    if (bit_width(function.scalar(body.arguments[i + 1])) < 32) received[body.arguments[i + 1]] = i;
  }
  std::vector<Positions> words;
  const auto add_unpacked = [&](const std::map<Value, size_t>& places) {
    for (const auto& [value, position] : places) {
      const Op* source = definitions[value.id];
      if (source != nullptr && source->code == Opcode::Unpack && source->results[0] == value) {
        words.push_back(positions_of(source->results, places));
      }
    }
  };
  add_unpacked(yielded);
  add_unpacked(gathered_bytes(function, body, definitions));
  if (received.empty()) return words;
  walk(body, [&](const Op& op) {
    if (op.code == Opcode::Pack) words.push_back(positions_of(op.operands, received));
  });
  return words;
}

std::vector<Positions> bundles_of(const Function& function, const Op& loop,
                                  const Definitions& definitions) {
  std::vector<Positions> bundles(loop.results.size());
  for (size_t i = 0; i < bundles.size(); ++i) bundles[i] = {i};
  const auto is_lone = [&](size_t i) { return bundles[i].size() == 1; };
  for (const Positions& word : words_of(function, loop.regions[0], definitions)) {
    if (word.empty() || !std::ranges::all_of(word, is_lone)) continue;
    for (const size_t i : word) bundles[i].clear();
    bundles[word[0]] = word;
  }
  std::erase(bundles, Positions{});
  return bundles;
}

class WordCarrier final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Op& op) override {
    if (op.code != Opcode::For) return copy(op);
    const std::vector<Positions> bundles = bundles_of(function, op, definitions);
    const std::vector<Type> parts = out.types_of(op.results);
    const Values operands = renamed(op.operands);
    Op loop{.code = op.code,
            .operands = {operands.begin(), operands.begin() + kLoopBounds},
            .attributes = op.attributes};
    const Values initial = packed(bundles, std::span(operands).subspan(kLoopBounds));
    loop.operands.insert(loop.operands.end(), initial.begin(), initial.end());

    const std::vector<Type> types = out.types_of(std::span(loop.operands).subspan(kLoopBounds - 1));
    const Values words = out.open_region(Folder::RegionKind::Loop, types);
    Values arguments = unpacked(bundles, std::span(words).subspan(1), parts);
    arguments.insert(arguments.begin(), words[0]);
    const Values yielded = inline_region(op.regions[0], arguments);
    loop.regions.push_back(out.close_region(packed(bundles, yielded)));
    out.set_location(op.location);
    bind(op.results,
         unpacked(bundles, out.add(std::move(loop), std::span(types).subspan(1)), parts));
  }

  Values packed(const std::vector<Positions>& bundles, std::span<const Value> values) {
    Values words;
    for (const Positions& bundle : bundles) {
      Values parts;
      for (const size_t i : bundle) parts.push_back(values[i]);
      const int bits = bit_width(out.scalar(parts[0])) * static_cast<int>(parts.size());
      words.push_back(parts.size() == 1 ? parts[0]
                                        : out.make(Opcode::Pack, integer_of_width(bits), parts));
    }
    return words;
  }

  Values unpacked(const std::vector<Positions>& bundles, std::span<const Value> words,
                  const std::vector<Type>& types) {
    Values values(types.size());
    for (size_t w = 0; w < bundles.size(); ++w) {
      const Positions& bundle = bundles[w];
      Values parts = {words[w]};
      if (bundle.size() > 1) {
        const std::vector<Type> part_types(bundle.size(), types[bundle[0]]);
        parts = out.add({.code = Opcode::Unpack, .operands = parts}, part_types);
      }
      for (size_t i = 0; i < bundle.size(); ++i) values[bundle[i]] = parts[i];
    }
    return values;
  }
};

}  // namespace

void carry_words(Function& function, const Context& /*context*/) {
  const std::vector<const Op*> sources = definitions(function);
  bool carries_parts = false;
  walk(function.body, [&](const Op& op) {
    carries_parts |=
        op.code == Opcode::For && bundles_of(function, op, sources).size() < op.results.size();
  });
  if (carries_parts) WordCarrier(function).run();
}

}  // namespace despina::gpu
