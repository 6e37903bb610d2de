#include "ir/attribute_names.h"

namespace despina::ir {
namespace {

using Name = std::string_view;

constexpr Name kPredicates[] = {"eq", "ne", "lt", "le", "gt", "ge", "lt.u", "le.u", "gt.u", "ge.u"};
constexpr Name kRoundings[] = {"nearest", "toward_zero"};
constexpr Name kHints[] = {"multiple_of", "max_contiguous", "max_constancy"};
constexpr Name kPrecisions[] = {"ieee", "tf32", "scaled"};
constexpr Name kMicroformats[] = {"plain", "e4m3", "e5m2", "e2m1"};
constexpr Name kSpreads[] = {"columns", "rows", "named"};
constexpr Name kTmemShapes[] = {"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"};
constexpr Name kTmemSyncs[] = {"before", "after", "loads", "stores"};
constexpr Name kTmemKinds[] = {"f16", "tf32", "f8", "i8", "mxf8", "mxf4", "nvf4"};
constexpr Name kCacheHints[] = {"none", "ca", "cg", "cs", "cv", "wb", "wt"};
constexpr Name kEvictions[] = {"normal", "evict_first", "evict_last"};
constexpr Name kVolatility[] = {"plain", "volatile"};
constexpr Name kThreadVolatility[] = {"plain", "volatile", "acquiring"};
constexpr Name kAtomics[] = {"add",   "fadd",  "and",   "or",       "xor",  "min.s",
                             "min.u", "max.s", "max.u", "exchange", "store"};
constexpr Name kOrderings[] = {"relaxed", "acquire", "release", "acq_rel"};
constexpr Name kScopes[] = {"program", "device", "system"};
constexpr Name kPrintFormats[] = {"signed", "unsigned", "hex", "float"};
constexpr Name kShuffles[] = {"xor", "up", "index"};
constexpr Name kPairKinds[] = {"add", "sub", "mul", "fma", "min", "max"};
constexpr Name kSigns[] = {"signed", "unsigned", "bounded"};
constexpr Name kDirections[] = {"up", "down"};
constexpr Name kLoopRoles[] = {"plain", "grid", "tiles", "pipelined", "ping_pong"};
constexpr Name kExactness[] = {"may_wrap", "exact"};
constexpr Name kInstructions[] = {"fma", "mma.sync", "wgmma", "matrix_core", "wmma3", "tcgen05"};
constexpr Name kSupplies[] = {"stages_a", "keeps_a"};
constexpr Name kChains[] = {"alone", "chained", "takes_sums"};
constexpr Name kOrientations[] = {"b_across_k", "b_along_k"};
constexpr Name kCrossings[] = {"ends", "crosses"};
constexpr Name kMaskings[] = {"whole", "tail", "stray", "skip"};
constexpr Name kAdvice[] = {"boundary", "priority"};
constexpr Name kFences[] = {"unfenced", "fenced"};
constexpr Name kTmaWaits[] = {"written", "read"};
constexpr Name kSignals[] = {"init", "invalidate", "arrive", "expect",
                             "wait", "track",      "commit", "bring"};
constexpr Name kScalars[] = {"i1",     "i8",      "i16", "i32",  "i64", "f8e4", "f8e5",
                             "f8e4b8", "f8e5b16", "f16", "bf16", "f32", "f64",  "ptr"};

struct Row {
  Opcode code;
  size_t position;
  std::span<const Name> names;
};

constexpr Row kRows[] = {
    {Opcode::Add, 0, kSigns},
    {Opcode::Sub, 0, kSigns},
    {Opcode::Mul, 0, kSigns},
    {Opcode::Cmp, 0, kPredicates},
    {Opcode::FCmp, 0, std::span(kPredicates).first(6)},
    {Opcode::FConvert, 0, kRoundings},
    {Opcode::Hint, 0, kHints},
    {Opcode::Scan, 1, kDirections},
    {Opcode::Dot, 0, kPrecisions},
    {Opcode::Load, 0, kCacheHints},
    {Opcode::Load, 1, kEvictions},
    {Opcode::Load, 2, kVolatility},
    {Opcode::Store, 0, kCacheHints},
    {Opcode::Store, 1, kEvictions},
    {Opcode::Atomic, 0, kAtomics},
    {Opcode::Atomic, 1, kOrderings},
    {Opcode::Atomic, 2, kScopes},
    {Opcode::AtomicCas, 0, kOrderings},
    {Opcode::AtomicCas, 1, kScopes},
    {Opcode::PrintAs, 0, kPrintFormats},
    {Opcode::For, kLoopCountsDown, kDirections},
    {Opcode::For, kLoopRole, kLoopRoles},
    {Opcode::For, kLoopIsExact, kExactness},
    {Opcode::Load, 3 + kAccessMasking, kMaskings},
    {Opcode::Store, 2 + kAccessMasking, kMaskings},
    {Opcode::Atomic, 3 + kAccessMasking, kMaskings},
    {Opcode::AtomicCas, 2 + kAccessMasking, kMaskings},
    {Opcode::CopyAsync, kAccessMasking, kMaskings},
    {Opcode::Advise, 0, kAdvice},
    {Opcode::SharedStore, kStoreIsFenced, kFences},
    {Opcode::TmaWait, 1, kTmaWaits},
    {Opcode::WordsScatter, 0, kAtomics},
    {Opcode::Signal, 0, kSignals},
    {Opcode::BoxStore, 1, kAtomics},
    {Opcode::BoxWait, 1, kTmaWaits},
    {Opcode::Multiply, 0, kInstructions},
    {Opcode::AtomicShared, 2, std::span(kAtomics).first(10)},
    {Opcode::TensorStore, 3, std::span(kAtomics).first(9)},
    {Opcode::Mma, kMmaInstruction, kInstructions},
    {Opcode::Mma, kMmaKeepsA, kSupplies},
    {Opcode::Mma, kMmaIsChained, kChains},
    {Opcode::Mma, kMmaBAlongK, kOrientations},
    {Opcode::Mma, kMmaCrosses, kCrossings},
    {Opcode::Mma, kMmaFormatA, kMicroformats},
    {Opcode::Mma, kMmaFormatB, kMicroformats},
    {Opcode::TmemStore, 0, kSpreads},
    {Opcode::TmemLoad, 0, kSpreads},
    {Opcode::TmemMma, 0, kMicroformats},
    {Opcode::TmemMma, 1, kMicroformats},
    {Opcode::TmemMultiply, 0, kTmemKinds},
    {Opcode::TmemMultiply, 1, kMicroformats},
    {Opcode::TmemMultiply, 2, kMicroformats},
    {Opcode::Paired, 0, std::span(kPairKinds).first(4)},
    {Opcode::Tcgen05Load, kWordsShape, kTmemShapes},
    {Opcode::Tcgen05Store, kWordsShape, kTmemShapes},
    {Opcode::Tcgen05Sync, 0, kTmemSyncs},
    {Opcode::Tcgen05Mma, 0, kTmemKinds},
    {Opcode::MmaScaled, kScaledFormatA, kMicroformats},
    {Opcode::MmaScaled, kScaledFormatB, kMicroformats},
    {Opcode::MmaScaled, kScaledScalar, kScalars},
    {Opcode::ConvertPair, 0, kScalars},
    {Opcode::WidenPair, 0, kScalars},
    {Opcode::WidenToBf16, 0, kMicroformats},
    {Opcode::OnPairs, 0, kPairKinds},
    {Opcode::OnPairs, 1, kScalars},
    {Opcode::AddGlobal, 1, kOrderings},
    {Opcode::AddGlobal, 2, kScopes},
    {Opcode::Fence, 0, kOrderings},
    {Opcode::Fence, 1, kScopes},
    {Opcode::LoadGlobal, 1, kCacheHints},
    {Opcode::LoadGlobal, 2, kEvictions},
    {Opcode::LoadGlobal, 3, kThreadVolatility},
    {Opcode::StoreGlobal, 1, kCacheHints},
    {Opcode::StoreGlobal, 2, kEvictions},
    {Opcode::Shuffle, 0, kShuffles},
    {Opcode::MmaSync, 0, kScalars},
    {Opcode::MmaSync, 1, kScalars},
    {Opcode::WaveMma, 0, kScalars},
    {Opcode::WaveMma, 1, kScalars},
    {Opcode::Wgmma, kMmaScalarA, kScalars},
    {Opcode::Wgmma, kMmaScalarB, kScalars},
};

}  // namespace

std::span<const std::string_view> attribute_names(Opcode code, size_t position) {
  if (code == Opcode::Print) return kPrintFormats;
  if (code == Opcode::MmaAsync) code = Opcode::Mma;
  for (const Row& row : kRows) {
    if (row.code == code && row.position == position) return row.names;
  }
  return {};
}

std::span<const std::string_view> launch_step_names() {
  static constexpr Name kSteps[] = {"const", "parameter", "add", "sub", "mul", "min", "max"};
  return kSteps;
}

}  // namespace despina::ir
