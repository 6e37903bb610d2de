// Recognises LLVM by content. Exported symbols show a copy that can clash with another; strings
// show one that is linked in privately.

#include <algorithm>

#include "toolchain/inspect/binary.h"
#include "toolchain/llvm_library.h"

namespace despina::toolchain {
namespace {

constexpr size_t kSamples = 16;
constexpr size_t kMostListed = 64;

bool belongs_to_llvm(std::string_view symbol) {
  for (const std::string_view prefix : {"_ZN4llvm", "_ZNK4llvm", "_ZN4mlir", "_ZNK4mlir"}) {
    if (symbol.starts_with(prefix)) return true;
  }
  // The C interface, as opposed to llvmlite's LLVMPY_ wrappers, a fuzzer's entry points and the
  // few functions of libRemarks.
  return symbol.starts_with("LLVM") && !symbol.starts_with("LLVMPY_") &&
         !symbol.starts_with("LLVMFuzzer") && !symbol.starts_with("LLVM_") &&
         !symbol.starts_with("LLVMRemark");
}

void add_once(Strings& list, std::string_view item) {
  if (list.size() < kMostListed && std::find(list.begin(), list.end(), item) == list.end()) {
    list.emplace_back(item);
  }
}

void note_export(LlvmTraces& traces, const ExportedSymbol& symbol) {
  if (symbol.name == "llvmGetPassPluginInfo") traces.is_pass_plugin = true;
  // Any user of LLVM's headers has weak copies of their inline functions.
  if (symbol.weak || !belongs_to_llvm(symbol.name)) return;
  if (traces.exports.empty()) traces.symbol_version = symbol.version;
  const uint64_t hash = std::hash<std::string_view>()(symbol.name);
  traces.exports.push_back(hash);
  if (traces.samples.size() < kSamples || hash < traces.samples.rbegin()->first) {
    traces.samples.emplace(hash, symbol.name);
    if (traces.samples.size() > kSamples) traces.samples.erase(std::prev(traces.samples.end()));
  }
  for (const std::string_view suffix : {"Target", "TargetInfo"}) {
    const std::string_view rest = after(symbol.name, "LLVMInitialize");
    if (rest.size() > suffix.size() && rest.ends_with(suffix)) {
      add_once(traces.targets, rest.substr(0, rest.size() - suffix.size()));
    }
  }
}

/// Finds whole strings such as "x86_64-unknown-linux-gnu".
void note_triples(LlvmTraces& traces, std::string_view constants) {
  constexpr std::string_view kEnding("-linux-gnu\0", 11);
  constexpr size_t kLongestStart = 32;
  for (size_t at = find_bytes(constants, kEnding); at != std::string_view::npos;
       at = find_bytes(constants, kEnding, at + 1)) {
    const size_t reach = std::min(at, kLongestStart);
    const std::string_view before = constants.substr(at - reach, reach);
    const size_t nul = before.rfind('\0');
    if (nul == std::string_view::npos) continue;
    const std::string_view start = before.substr(nul + 1);
    if (machine_of_word(until(start, "-")) != Machine::kOther) {
      add_once(traces.triples, concat({start, "-linux-gnu"}));
    }
  }
}

/// LLVM's message quotes the option. The quote is left out of the text sought, or else this very
/// library would show a registry.
bool shows_option_registry(std::string_view constants) {
  constexpr std::string_view kMessage = "registered more than once!";
  for (size_t at = find_bytes(constants, kMessage); at != std::string_view::npos;
       at = find_bytes(constants, kMessage, at + 1)) {
    if (constants.substr(0, at).ends_with("' ")) return true;
  }
  return false;
}

}  // namespace

std::optional<LlvmTraces> trace_llvm(const ElfFile& library, Depth depth) {
  LlvmTraces traces;
  library.for_each_export([&traces](const ExportedSymbol& symbol) { note_export(traces, symbol); });
  std::sort(traces.exports.begin(), traces.exports.end());

  const bool is_public = !traces.exports.empty();
  const bool wants_triples = !traces.targets.empty() && depth == Depth::kConstants;
  if (is_public || depth == Depth::kConstants) {
    for (const FileRange& constants : library.constants()) {
      constants.scan([&](std::string_view piece) {
        if (wants_triples) note_triples(traces, piece);
        traces.has_option_registry = traces.has_option_registry || shows_option_registry(piece);
        return wants_triples || !traces.has_option_registry;
      });
    }
  }
  if (!is_public && !traces.has_option_registry) return std::nullopt;
  traces.version = llvm_version_of(library);
  return traces;
}

}  // namespace despina::toolchain
