#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace despina::toolchain {

using NodeId = int32_t;
using NodeIds = std::vector<NodeId>;
constexpr NodeId kNoNode = -1;

/// A Nix store path or an installed package.
struct Node {
  std::string path;
  std::string label;    ///< "llvm-17.0.6-lib", or "torch-2.11.0".
  std::string deriver;  ///< The derivation that built a store path, if known.
  uint64_t size = 0;
  NodeIds references;
  NodeIds propagated;  ///< The references that it passes on to whatever builds against it.
};

/// Shortest chains from some nodes to all that they reach.
struct Chains {
  NodeIds order;   ///< The nodes reached, nearest first.
  NodeIds parent;  ///< kNoNode for a start, and for a node that is not reached.

  /// From its start to `node`.
  NodeIds to(NodeId node) const;
};

/// What refers to what. Every query takes about linear time and none recurses.
struct Closure {
  std::vector<Node> nodes;

  /// The nodes that nothing else refers to, and one from each cycle that those do not reach.
  NodeIds roots() const;
  Chains chains_from(const NodeIds& starts) const;

  /// For each node, the bytes that would leave the closure with it: its own, and those of all that
  /// is reachable only through it. Nodes of one group leave together and share their figure.
  std::vector<uint64_t> added_sizes(const std::vector<NodeIds>& groups = {}) const;

  /// "a -> b -> c". The middle of a chain longer than `longest` is left out.
  std::string describe(const NodeIds& chain, size_t longest = 24) const;
};

/// The parts of a label such as "python3.11-triton-2.1.0-dist".
struct PackageLabel {
  std::string_view name;     ///< "triton": an interpreter's prefix is dropped.
  std::string_view version;  ///< "2.1.0"
  std::string_view output;   ///< "dist". Empty for Nix's default output.

  explicit PackageLabel(std::string_view label);
};

/// The name in a store path, behind its hash.
std::string_view store_label(std::string_view path);

/// The chain that pulls in each node that `name` matches. Empty if it matches none.
std::string explain_why(const Closure& closure, std::string_view name);
std::string draw_tree(const Closure& closure);
std::string draw_dot(const Closure& closure);

}  // namespace despina::toolchain
