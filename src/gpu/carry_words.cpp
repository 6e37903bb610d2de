// A loop that carries narrow elements which came in one word would take it apart at the end of one
// iteration and put it together in the next. That doubles the registers, and waits for the load.

#include <algorithm>
#include <map>

#include "gpu/synchronise.h"
#include "opt/passes.h"
#include "opt/rewriter.h"

namespace despina::gpu {

using namespace ir;
using opt::kLoopBounds;

namespace {

/// The positions among a loop's carried values of all parts of one word, or of one lone value.
using Positions = std::vector<size_t>;

std::vector<Positions> bundles_of(const Op& loop, const std::vector<const Op*>& definitions) {
  const Values& yielded = loop.regions[0].yielded();
  std::map<Value, size_t> positions;
  for (size_t i = 0; i < yielded.size(); ++i) positions.try_emplace(yielded[i], i);
  std::vector<Positions> bundles;
  for (size_t i = 0; i < yielded.size(); ++i) {
    const Op* source = definitions[yielded[i].id];
    const bool is_part =
        source != nullptr && source->code == Opcode::Unpack && positions[yielded[i]] == i &&
        std::ranges::all_of(source->results, [&](Value part) { return positions.contains(part); });
    if (!is_part) {
      bundles.push_back({i});
    } else if (yielded[i] == source->results[0]) {
      Positions& parts = bundles.emplace_back();
      for (const Value part : source->results) parts.push_back(positions[part]);
    }
  }
  return bundles;
}

class WordCarrier final : public opt::Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Op& op) override {
    if (op.code != Opcode::For) return copy(op);
    const std::vector<Positions> bundles = bundles_of(op, definitions);
    const std::vector<Type> parts = out.types_of(op.results);
    const Values operands = renamed(op.operands);
    Op loop{.code = op.code,
            .operands = {operands.begin(), operands.begin() + kLoopBounds},
            .attributes = op.attributes};
    const Values initial = packed(bundles, std::span(operands).subspan(kLoopBounds));
    loop.operands.insert(loop.operands.end(), initial.begin(), initial.end());

    const std::vector<Type> types = out.types_of(std::span(loop.operands).subspan(kLoopBounds - 1));
    const Values words = out.open_region(opt::Folder::RegionKind::Loop, types);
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

void carry_words(Function& function) {
  const std::vector<const Op*> sources = definitions(function);
  bool carries_parts = false;
  walk(function.body, [&](const Op& op) {
    carries_parts |= op.code == Opcode::For && bundles_of(op, sources).size() < op.results.size();
  });
  if (carries_parts) WordCarrier(function).run();
}

}  // namespace despina::gpu
