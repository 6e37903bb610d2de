// The closure as text: why something is in it, as a tree, and for Graphviz.

#include <algorithm>

#include "toolchain/inspect/closure.h"
#include "toolchain/paths.h"
#include "toolchain/text.h"

namespace despina::toolchain {
namespace {

constexpr size_t kDeepestIndent = 40;
constexpr size_t kMostChains = 100;

/// Names come from the audited files, so they may hold anything.
std::string printable(std::string_view name) {
  std::string text(name);
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < ' ' || letter == 0x7f; },
      '?');
  return text;
}

std::string dot_text(std::string_view name) {
  std::string text;
  for (const char letter : printable(name)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  return text;
}

std::string comparable(std::string_view name) {
  std::string text = lower_case(name);
  std::replace(text.begin(), text.end(), '_', '-');
  return text;
}

/// By whole name, label or path if any fits so, else by a part of the label.
NodeIds matching(const Closure& closure, std::string_view name) {
  const std::string wanted = comparable(name);
  NodeIds whole;
  NodeIds partial;
  for (NodeId id = 0; id < std::ssize(closure.nodes); ++id) {
    const Node& node = closure.nodes[id];
    const std::string label = comparable(node.label);
    const std::string_view package = PackageLabel(label).name;
    const bool is_whole = label == wanted || package == wanted || package.ends_with("-" + wanted) ||
                          base_name(node.path) == base_name(name);
    if (is_whole) whole.push_back(id);
    if (contains(label, wanted)) partial.push_back(id);
  }
  return whole.empty() ? partial : whole;
}

}  // namespace

std::string explain_why(const Closure& closure, std::string_view name) {
  const NodeIds matches = matching(closure, name);
  const Chains chains = closure.chains_from(closure.roots());
  std::string text;
  for (size_t index = 0; index < std::min(matches.size(), kMostChains); ++index) {
    const NodeIds chain = chains.to(matches[index]);
    const std::string& path = closure.nodes[matches[index]].path;
    text += printable(concat({closure.describe(chain, chain.size() + 1), "  (", path, ")"})) + "\n";
  }
  if (matches.size() > kMostChains) {
    text += concat({"and ", std::to_string(matches.size() - kMostChains), " more\n"});
  }
  return text;
}

std::string draw_tree(const Closure& closure) {
  const std::vector<uint64_t> added = closure.added_sizes();
  const Chains chains = closure.chains_from(closure.roots());
  // Each node stands once, below the nearest that refers to it. The largest is taken first.
  NodeIds by_size = chains.order;
  std::stable_sort(by_size.begin(), by_size.end(),
                   [&added](NodeId left, NodeId right) { return added[left] < added[right]; });
  std::vector<NodeIds> children(closure.nodes.size());
  std::vector<std::pair<NodeId, size_t>> pending;
  for (const NodeId node : by_size) {
    if (chains.parent[node] == kNoNode) {
      pending.emplace_back(node, 0);
    } else {
      children[chains.parent[node]].push_back(node);
    }
  }
  std::string text;
  while (!pending.empty()) {
    const auto [node, depth] = pending.back();
    pending.pop_back();
    text +=
        concat({std::string(2 * std::min(depth, kDeepestIndent), ' '),
                printable(closure.nodes[node].label), "  ", human_size(closure.nodes[node].size),
                ", adds ", human_size(added[node]), "\n"});
    for (const NodeId child : children[node]) pending.emplace_back(child, depth + 1);
  }
  return text;
}

std::string draw_dot(const Closure& closure) {
  const std::vector<uint64_t> added = closure.added_sizes();
  std::string text = "digraph closure {\n  node [shape=box];\n";
  for (NodeId id = 0; id < std::ssize(closure.nodes); ++id) {
    const Node& node = closure.nodes[id];
    const std::string name = "  n" + std::to_string(id);
    text += concat(
        {name, " [label=\"", dot_text(node.label), "\\nadds ", human_size(added[id]), "\"];\n"});
    for (const NodeId next : node.references) {
      if (next != id) text += concat({name, " -> n", std::to_string(next), ";\n"});
    }
  }
  return text + "}\n";
}

}  // namespace despina::toolchain
