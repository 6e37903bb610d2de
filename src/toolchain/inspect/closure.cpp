#include "toolchain/inspect/closure.h"

#include <algorithm>
#include <numeric>

#include "toolchain/paths.h"
#include "toolchain/text.h"

namespace despina::toolchain {
namespace {

using Edges = std::vector<NodeIds>;

/// Lengauer and Tarjan's algorithm with path compression. Inside, a node goes by the number that
/// a depth-first walk gives it.
class Dominators {
 public:
  Dominators(const Edges& successors, NodeId root) {
    walk(successors, root);
    solve();
  }

  /// Adds each node's amount to those of all its dominators.
  void accumulate(std::vector<uint64_t>& amounts) const {
    for (size_t index = node_.size() - 1; index > 0; --index) {
      amounts[node_[dominator_[index]]] += amounts[node_[index]];
    }
  }

 private:
  void walk(const Edges& successors, NodeId root) {
    NodeIds number(successors.size(), kNoNode);
    predecessors_.resize(successors.size());
    std::vector<std::pair<NodeId, NodeId>> pending = {{root, 0}};
    while (!pending.empty()) {
      const auto [node, from] = pending.back();
      pending.pop_back();
      if (number[node] == kNoNode) {
        number[node] = static_cast<NodeId>(node_.size());
        node_.push_back(node);
        parent_.push_back(from);
        for (const NodeId next : successors[node]) pending.emplace_back(next, number[node]);
      }
      predecessors_[number[node]].push_back(from);
    }
  }

  void solve() {
    const auto count = static_cast<NodeId>(node_.size());
    semi_.resize(count);
    std::iota(semi_.begin(), semi_.end(), 0);
    best_ = semi_;
    ancestor_.assign(count, kNoNode);
    dominator_.assign(count, 0);
    Edges waiting(count);
    for (NodeId node = count - 1; node > 0; --node) {
      for (const NodeId from : predecessors_[node]) {
        semi_[node] = std::min(semi_[node], semi_[lowest_above(from)]);
      }
      waiting[semi_[node]].push_back(node);
      const NodeId parent = ancestor_[node] = parent_[node];
      for (const NodeId below : waiting[parent]) {
        const NodeId lowest = lowest_above(below);
        dominator_[below] = semi_[lowest] < semi_[below] ? lowest : parent;
      }
      waiting[parent].clear();
    }
    for (NodeId node = 1; node < count; ++node) {
      if (dominator_[node] != semi_[node]) dominator_[node] = dominator_[dominator_[node]];
    }
  }

  /// The node with the lowest semidominator on the linked path above `start`.
  NodeId lowest_above(NodeId start) {
    path_.clear();
    for (NodeId node = start; ancestor_[node] != kNoNode && ancestor_[ancestor_[node]] != kNoNode;
         node = ancestor_[node]) {
      path_.push_back(node);
    }
    for (auto step = path_.rbegin(); step != path_.rend(); ++step) {
      const NodeId above = ancestor_[*step];
      if (semi_[best_[above]] < semi_[best_[*step]]) best_[*step] = best_[above];
      ancestor_[*step] = ancestor_[above];
    }
    return best_[start];
  }

  NodeIds node_, parent_, semi_, best_, ancestor_, dominator_, path_;
  Edges predecessors_;
};

void mark_reachable(const Closure& closure, NodeId start, std::vector<bool>& reached) {
  NodeIds pending = {start};
  reached[start] = true;
  while (!pending.empty()) {
    const NodeId node = pending.back();
    pending.pop_back();
    for (const NodeId next : closure.nodes[node].references) {
      if (!reached[next]) pending.push_back(next);
      reached[next] = true;
    }
  }
}

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

/// A digit, as in Nix, or a commit's hash, which stands in for the version of a pinned build.
bool starts_version(std::string_view text) {
  constexpr size_t kShortestHash = 7;
  const std::string_view word = until(text, "-");
  const bool is_hash = word.size() >= kShortestHash &&
                       word.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return is_hash || (!word.empty() && is_digit(word[0]));
}

}  // namespace

NodeIds Chains::to(NodeId node) const {
  NodeIds chain;
  for (; node != kNoNode; node = parent[node]) chain.push_back(node);
  std::reverse(chain.begin(), chain.end());
  return chain;
}

NodeIds Closure::roots() const {
  const auto count = static_cast<NodeId>(nodes.size());
  std::vector<bool> referred_to(count);
  for (NodeId node = 0; node < count; ++node) {
    for (const NodeId next : nodes[node].references) {
      if (next != node) referred_to[next] = true;
    }
  }
  // Of walks started in turn from nodes not yet reached, the last starts where nothing outside
  // its own cycle leads. So take the starts again from the last, and keep those still needed.
  NodeIds starts;
  std::vector<bool> reached(count);
  for (const bool inner : {false, true}) {
    for (NodeId node = 0; node < count; ++node) {
      if (reached[node] || referred_to[node] != inner) continue;
      starts.push_back(node);
      mark_reachable(*this, node, reached);
    }
  }
  NodeIds roots;
  reached.assign(count, false);
  for (auto start = starts.rbegin(); start != starts.rend(); ++start) {
    if (reached[*start]) continue;
    roots.push_back(*start);
    mark_reachable(*this, *start, reached);
  }
  std::reverse(roots.begin(), roots.end());
  return roots;
}

Chains Closure::chains_from(const NodeIds& starts) const {
  Chains chains{starts, NodeIds(nodes.size(), kNoNode)};
  std::vector<bool> reached(nodes.size());
  for (const NodeId start : starts) reached[start] = true;
  for (size_t done = 0; done < chains.order.size(); ++done) {
    const NodeId node = chains.order[done];
    for (const NodeId next : nodes[node].references) {
      if (reached[next]) continue;
      reached[next] = true;
      chains.parent[next] = node;
      chains.order.push_back(next);
    }
  }
  return chains;
}

std::vector<uint64_t> Closure::added_sizes(const std::vector<NodeIds>& groups) const {
  const auto count = static_cast<NodeId>(nodes.size());
  NodeIds leader(count);
  std::iota(leader.begin(), leader.end(), 0);
  for (const NodeIds& group : groups) {
    for (const NodeId member : group) leader[member] = group[0];
  }
  // One more node stands above all the roots.
  Edges successors(count + 1);
  std::vector<uint64_t> sizes(count + 1);
  for (NodeId node = 0; node < count; ++node) {
    sizes[leader[node]] += nodes[node].size;
    for (const NodeId next : nodes[node].references)
      successors[leader[node]].push_back(leader[next]);
  }
  for (const NodeId root : roots()) successors[count].push_back(leader[root]);
  Dominators(successors, count).accumulate(sizes);
  sizes.pop_back();
  for (NodeId node = 0; node < count; ++node) sizes[node] = sizes[leader[node]];
  return sizes;
}

std::string Closure::describe(const NodeIds& chain, size_t longest) const {
  std::string text;
  for (size_t step = 0; step < chain.size(); ++step) {
    if (step == longest / 2 && chain.size() > longest) {
      const size_t skipped = chain.size() - longest;
      text += concat({" -> (", std::to_string(skipped), " more)"});
      step += skipped;
    }
    if (step > 0) {
      const NodeIds& passed_on = nodes[chain[step - 1]].propagated;
      const bool propagated =
          std::find(passed_on.begin(), passed_on.end(), chain[step]) != passed_on.end();
      text += propagated ? " -(propagated)-> " : " -> ";
    }
    text += nodes[chain[step]].label;
  }
  return text;
}

PackageLabel::PackageLabel(std::string_view label) {
  if (label.starts_with("python") && label.size() > 6 && is_digit(label[6])) {
    const std::string_view rest = after(label, "-");
    if (!rest.empty() && !is_digit(rest[0])) label = rest;
  }
  if (const size_t last = label.rfind('-'); last != std::string_view::npos) {
    const std::string_view ending = label.substr(last + 1);
    if (is_one_of(ending, {"bin", "debug", "dev", "dist", "doc", "info", "lib", "man", "out",
                           "python", "share", "static"})) {
      output = ending;
      label = label.substr(0, last);
    }
  }
  size_t dash = label.find('-');
  while (dash < label.size() && !starts_version(label.substr(dash + 1))) {
    dash = label.find('-', dash + 1);
  }
  name = label.substr(0, dash);
  if (dash < label.size()) version = label.substr(dash + 1);
}

std::string_view store_label(std::string_view path) {
  constexpr size_t kHashSize = 32;
  const std::string_view name = base_name(path);
  return name.find('-') == kHashSize ? name.substr(kHashSize + 1) : name;
}

}  // namespace despina::toolchain
