#pragma once

// What is known of a set of files that are used together. Gathering it runs nothing.

#include <map>
#include <string>
#include <vector>

#include "toolchain/inspect/binary.h"
#include "toolchain/inspect/closure.h"
#include "toolchain/inspect/settings.h"

namespace despina::toolchain {

/// A folder or an archive.
struct Container {
  std::string path;
  Platform claim;       ///< What its name promises.
  std::string project;  ///< For a wheel, the project that it is a build of.
};

struct FileOrigin {
  std::string path;  ///< As reported. In an archive it reads "a.tar.gz!/bin/tool".
  size_t container = 0;
  bool executable = false;
  /// Reached through a link that leaves the target, so it is this machine's and is not shipped.
  bool borrowed = false;
};

struct BinaryFile : FileOrigin, Binary {
  uint64_t size = 0;
};

/// ptxas or one of the disassemblers.
struct Tool {
  std::string path;
  std::string fault;  ///< Why it cannot run, in words that follow its name.
  Version release;

  /// As opposed to one that a Python package bundles.
  bool is_a_toolkits_ptxas() const;
};

struct PtxFile : PtxHeader {
  std::string path;
};

struct LlvmSettingsFile : FileOrigin, LlvmSettings {};

/// A Python distribution or a conda package.
struct Package {
  std::string name;  ///< Normalised.
  std::string version;
  std::string path;  ///< Of its metadata.
  uint64_t size = 0;
  Strings platforms;     ///< Wheel tags, or conda's subdir.
  Strings requirements;  ///< Normalised names.
  Strings tools;         ///< The paths of those that it installed, and that may be gone.
};

/// Input that could not be read.
struct Problem {
  std::string path;
  std::string fault;
};

struct Inventory {
  std::vector<Container> containers;
  std::vector<BinaryFile> binaries;
  std::vector<Tool> tools;
  std::vector<PtxFile> ptx_files;
  std::vector<LlvmSettingsFile> llvm_settings;
  std::vector<Package> packages;
  std::vector<Problem> problems;
  Closure store_closure;

  std::map<std::string, std::string> nvidia_backends;  ///< From `triton/` to its tools' folder.
  Strings libdevices;
  bool has_jax = false;
  bool has_xla_for_cuda = false;

  /// Whether `add_file` needs the bytes of a file that starts with `head`.
  static bool wants_contents(std::string_view path, std::string_view head);

  /// Learns what the path alone tells. Call it for every file and link.
  void add_name(std::string_view path);
  /// Never throws for a bad file: that becomes a problem.
  void add_file(const FileOrigin& origin, const FileRange& bytes, Depth depth);
  /// A second name for a file of an archive.
  void add_alias(const FileOrigin& origin, const std::string& target);
  /// A link that leads nowhere, which matters if it stands for a tool.
  void add_broken_link(const std::string& path, const std::string& fault);

  const Package* package(std::string_view name) const;

  /// The store's closure if there is one, else the packages and what they require.
  Closure dependencies() const;

 private:
  void read_file(const FileOrigin& origin, const FileRange& bytes, Depth depth);

  std::map<std::string, Version> releases_;  ///< Of each file that may be a ptxas.
};

bool is_tool_name(std::string_view file_name);

/// Triton is published under several names.
bool is_triton(std::string_view package_name);
bool is_torch(std::string_view package_name);

}  // namespace despina::toolchain
