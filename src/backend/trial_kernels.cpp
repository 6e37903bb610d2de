#include "backend/trial_kernels.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <string>

#include "check/interpret.h"
#include "ir/evaluate.h"
#include "ir/folder.h"

namespace despina::backend {
namespace {

using namespace ir;

enum class Form : uint8_t {
  Plain,
  Persistent,
  Masked,   ///< The last rows and columns of each tile are masked off.
  Widened,  ///< The operands become bf16.
  Decoded,  ///< They are pairs of e2m1, which do.
  Chained,  ///< Each product is the left operand of a second, whose sums are doubled at each step.
  MxF8,
  MxF4,
  NvF4,
};

struct Recipe {
  std::string_view name;
  Scalar element;
  int64_t m;
  int64_t n;
  int64_t k;  ///< In bytes, of e2m1.
  int warps;
  bool b_runs_along_k;
  Form form = Form::Plain;
  int blocks = 1;
};

/// More than a lap of a pipe.
constexpr int kSteps = 5;
constexpr int kPrograms = 3;

class TrialWriter {
 public:
  TrialWriter(const Recipe& recipe, Trial& trial) : recipe_(recipe), trial_(trial) {}

  void write() {
    const auto [name, element, m, n, k, warps, b_runs_along_k, form, blocks] = recipe_;
    ir::Function& function = trial_.tiles;
    function.name = "despina_try_" + std::string(name);
    const Type sums(
        element == Scalar::I8 && !holds_pairs() ? Scalar::I32 : std::max(element, Scalar::F32),
        {m, form == Form::Chained ? k : n});
    const Value a = add_array(element, kPrograms * m * k * kSteps);
    const Value b = add_array(element, n * k * kSteps);
    const Value c = add_array(sums.scalar(), kPrograms * sums.size());
    if (form >= Form::MxF8) scales_ = {add_scales(m), add_scales(n)};
    const Value steps =
        function.add_parameter({.name = "steps", .non_negative = true}, Scalar::I32);

    Folder out(function);
    out_ = &out;
    const Value program = out.make(Opcode::ProgramId, Scalar::I32, {}, {0});
    const Value total = out.loop(
        {out.i32(0), steps, out.i32(1), out.constant(sums, 0)}, {0, 0, 0},
        [&](const Values& taken) {
          const Value tile =
              out.binary(Opcode::Add, out.binary(Opcode::Mul, program, kSteps), taken[0]);
          const Value left = load(a, Type(element, {m, k}), tile);
          const Value right = b_runs_along_k ? transposed(load(b, Type(element, {n, k}), taken[0]))
                                             : load(b, Type(element, {k, n}), taken[0]);
          return Values{step(left, right, taken[1], taken[0])};
        })[0];
    out.effect(Opcode::Store, {pointers(c, sums, program), mask_of(sums), total}, {0, 0});
    out.finish();
    trial_.options = {.num_warps = warps,
                      .line_info = false,
                      .persistent = form == Form::Persistent,
                      .num_ctas = blocks};
    trial_.grid = {kPrograms, 1, 1};
    trial_.steps = kSteps;
  }

 private:
  // ---- Data ----

  template <typename Maker>
  Value add_array(Scalar scalar, int64_t count, Maker bits) {
    std::vector<uint8_t>& memory = trial_.memory;
    const size_t bytes = byte_width(scalar);
    trial_.offsets.push_back(memory.size());
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t word = bits();
      memory.resize(memory.size() + bytes);
      std::memcpy(&memory[memory.size() - bytes], &word, bytes);
    }
    const std::string name = "array" + std::to_string(trial_.offsets.size());
    return trial_.tiles.add_parameter({.name = name, .divisibility = 16, .is_apart = true},
                                      Scalar::Ptr);
  }

  /// Integers take any bits, as do the pairs of e2m1 that they may hold.
  Value add_array(Scalar scalar, int64_t count) {
    return add_array(scalar, count, [&]() -> uint64_t {
      return is_float(scalar) ? float_bits(static_cast<int>(random_() % 3) - 1, scalar) : random_();
    });
  }

  Scalar scale_type() const { return recipe_.form == Form::NvF4 ? Scalar::F8E4 : Scalar::I8; }
  bool holds_pairs() const { return recipe_.form > Form::MxF8 || recipe_.form == Form::Decoded; }
  int64_t depth() const { return recipe_.k * (holds_pairs() ? 2 : 1); }
  int64_t groups() const { return depth() / (recipe_.form == Form::NvF4 ? 16 : 32); }

  Value add_scales(int64_t lines) {
    return add_array(scale_type(), lines * groups() * kSteps, [&]() -> uint64_t {
      const uint64_t choice = random_() % 3;
      return scale_type() == Scalar::I8 ? 127 + choice
                                        : float_bits(static_cast<double>(1 + choice), Scalar::F8E4);
    });
  }

  // ---- Tiles ----

  Value reshaped(Value tile, std::initializer_list<int64_t> shape) const {
    return out_->make(Opcode::Reshape, Type(out_->scalar(tile), shape), {tile});
  }

  Value transposed(Value matrix) const {
    const Type type = out_->type(matrix);
    return out_->make(Opcode::Permute, Type(type.scalar(), {type.dim(1), type.dim(0)}), {matrix},
                      {1, 0});
  }

  Value converted(Value tile, Scalar to) const {
    return out_->make(Opcode::FConvert, out_->type(tile).with(to), {tile}, {0});
  }

  /// To the nth of an array of such matrices.
  Value pointers(Value array, const Type& tile, Value nth) const {
    Folder& out = *out_;
    const auto count = [&](int axis) {
      return out.make(Opcode::Iota, Type(Scalar::I32, {tile.dim(axis)}), {}, {0});
    };
    const Value rows = out.binary(Opcode::Mul, reshaped(count(0), {tile.dim(0), 1}), tile.dim(1));
    const Value offsets = out.binary(Opcode::Add, out.broadcast(rows, tile),
                                     out.broadcast(reshaped(count(1), {1, tile.dim(1)}), tile));
    const Attributes bytes = {byte_width(tile.scalar())};
    const Value first = out.make(Opcode::AddPtr, Scalar::Ptr,
                                 {array, out.binary(Opcode::Mul, nth, tile.size())}, bytes);
    return out.make(Opcode::AddPtr, tile.with(Scalar::Ptr), {out.broadcast(first, tile), offsets},
                    bytes);
  }

  Value mask_of(const Type& tile) const {
    if (recipe_.form != Form::Masked) return out_->constant(tile.with(Scalar::I1), 1);
    const auto within = [&](int axis, int64_t cut) {
      const int64_t size = tile.dim(axis);
      const Value count = out_->make(Opcode::Iota, Type(Scalar::I32, {size}), {}, {0});
      const Value kept = out_->compare(Predicate::Lt, count, size - cut);
      return out_->broadcast(axis == 0 ? reshaped(kept, {size, 1}) : reshaped(kept, {1, size}),
                             tile);
    };
    return out_->binary(Opcode::And, within(0, 3), within(1, 16));
  }

  Value load(Value array, const Type& tile, Value nth) const {
    const Values operands = {pointers(array, tile, nth), mask_of(tile), out_->constant(tile, 0)};
    return out_->make(Opcode::Load, tile, operands, {0, 0, 0});
  }

  Value dot(Value a, Value b, Value c, DotPrecision precision = DotPrecision::Tf32) const {
    return out_->make(Opcode::Dot, out_->type(c), {a, b, c}, {attribute(precision), 0});
  }

  Value step(Value a, Value b, Value sums, Value index) const {
    if (recipe_.form >= Form::MxF8) {
      const bool is_fp8 = recipe_.form == Form::MxF8;
      a = is_fp8 ? converted(a, Scalar::BF16) : unpacked(a);
      b = is_fp8 ? converted(b, Scalar::BF16) : transposed(unpacked(transposed(b)));
      const Value left = out_->binary(Opcode::FMul, a, factors(0, index));
      const Value right = out_->binary(Opcode::FMul, b, transposed(factors(1, index)));
      return dot(left, right, sums, DotPrecision::Scaled);
    }
    if (recipe_.form == Form::Decoded) {
      return dot(unpacked(a), transposed(unpacked(transposed(b))), sums);
    }
    if (recipe_.form == Form::Widened) {
      return dot(converted(a, Scalar::BF16), converted(b, Scalar::BF16), sums);
    }
    if (recipe_.form != Form::Chained) return dot(a, b, sums);
    const Value scores = dot(a, b, out_->constant(Type(Scalar::F32, {recipe_.m, recipe_.n}), 0));
    return dot(converted(scores, recipe_.element), transposed(b),
               out_->binary(Opcode::FAdd, sums, sums));
  }

  // ---- Block scales, expanded as `dot_scaled` does ----

  Value low_e2m1(Value bytes) const {
    Folder& out = *out_;
    const Value bits = out.cast(Opcode::ZExt, bytes, Scalar::I16);
    const auto moved = [&](int64_t mask, int64_t shift) {
      return out.binary(Opcode::Shl, out.binary(Opcode::And, bits, mask), shift);
    };
    const Value small =
        out.cast(Opcode::Bitcast, out.binary(Opcode::Or, moved(7, 9), moved(8, 12)), Scalar::F16);
    const auto restoring = static_cast<int64_t>(float_bits(1 << 14, Scalar::F16));
    return converted(out.binary(Opcode::FMul, small, restoring), Scalar::BF16);
  }

  /// Of a matrix whose rows run along K.
  Value unpacked(Value bytes) const {
    const int64_t lines = out_->type(bytes).dim(0);
    const Values halves = {low_e2m1(bytes), low_e2m1(out_->binary(Opcode::ShrU, bytes, 4))};
    const Value pairs = out_->make(Opcode::Join, Type(Scalar::BF16, {lines, recipe_.k, 2}), halves);
    return reshaped(pairs, {lines, depth()});
  }

  Value powers_of_two(Value exponents) const {
    constexpr int64_t kLeast = 0x40;
    constexpr int64_t kNan = 0x7fff;
    Folder& out = *out_;
    Value bits = out.binary(Opcode::Shl, out.cast(Opcode::ZExt, exponents, Scalar::I16), 7);
    for (const auto [exponent, special] : {std::array<int64_t, 2>{0, kLeast}, {255, kNan}}) {
      bits = out.select(out.compare(Predicate::Eq, exponents, exponent),
                        out.constant(out.type(bits), special), bits);
    }
    return out.cast(Opcode::Bitcast, bits, Scalar::BF16);
  }

  Value factors(size_t side, Value index) const {
    const int64_t lines = side == 0 ? recipe_.m : recipe_.n;
    const Value bytes = load(scales_[side], Type(scale_type(), {lines, groups()}), index);
    const Value each =
        scale_type() == Scalar::I8 ? powers_of_two(bytes) : converted(bytes, Scalar::BF16);
    const Type spread(Scalar::BF16, {lines, groups(), depth() / groups()});
    return reshaped(out_->broadcast(reshaped(each, {lines, groups(), 1}), spread),
                    {lines, depth()});
  }

  const Recipe& recipe_;
  Trial& trial_;
  Folder* out_ = nullptr;
  Values scales_;
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run must be the same.
};

std::vector<Recipe> recipes_of_block_scales(const Target& target) {
  using enum Scalar;
  std::vector<Recipe> recipes = {{"mxfp8", F8E4, 128, 64, 128, 4, true, Form::MxF8},
                                 {"mxfp4", I8, 128, 32, 128, 8, true, Form::MxF4},
                                 {"nvfp4", I8, 128, 128, 64, 4, true, Form::NvF4}};
  if (target.amd.scales_products) {
    recipes = {{"mxfp8", F8E4, 64, 32, 128, 2, true, Form::MxF8},
               {"mxfp4", I8, 16, 32, 128, 2, true, Form::MxF4}};
  }
  if (target.widens_to_bf16(true)) {
    recipes.push_back({"from_e2m1", I8, 32, 32, 32, 1, true, Form::Decoded});
  }
  if (target.widens_to_bf16(false)) {
    recipes.push_back({"from_e4m3", F8E4, 32, 32, 32, 1, true, Form::Widened});
    recipes.push_back({"from_e5m2", F8E5, 32, 32, 32, 1, true, Form::Widened});
  }
  return recipes;
}

std::vector<Recipe> recipes_of(Path path, const Target& target) {
  using enum Scalar;
  switch (path) {
    case Path::TuringMma:
      return {{"f16", F16, 64, 32, 32, 4, false}, {"i8", I8, 32, 32, 64, 2, true}};
    case Path::Tma:
      return {{"tma", F16, 128, 64, 64, 4, false},
              {"producer", F16, 128, 128, 64, 8, true, Form::Persistent}};
    case Path::TensorMemory: {
      std::vector<Recipe> recipes = {{"multiplier", BF16, 128, 128, 64, 4, false, Form::Persistent},
                                     {"chain", F16, 128, 64, 32, 8, true, Form::Chained},
                                     {"tf32", F32, 64, 32, 32, 4, true, Form::Chained},
                                     {"fp8", F8E4, 256, 64, 32, 8, false}};
      if (target.tensor_memory_i8) recipes.push_back({"i8", I8, 64, 64, 64, 4, true});
      return recipes;
    }
    case Path::Clusters: return {{"cluster", F16, 128, 64, 64, 4, false, Form::Persistent, 2}};
    case Path::BlockPairs:
      return {{"pair", BF16, 256, 64, 64, 4, true, Form::Plain, 2},
              {"pairs", F16, 256, 256, 32, 4, false, Form::Persistent, 4}};
    case Path::BufferLoads: return {{"buffer", F16, 32, 32, 32, 2, false, Form::Masked}};
    case Path::MatrixCore: {
      std::vector<Recipe> recipes = {{"f16", F16, 64, 64, 32, 2, true, Form::Chained},
                                     {"bf16", BF16, 16, 32, 32, 2, false},
                                     {"i8", I8, 32, 32, 64, 1, true}};
      if (target.amd.runs.f64 != 0) recipes.push_back({"f64", F64, 16, 16, 8, 1, false});
      if (target.amd.runs.f32 != 0) recipes.push_back({"f32", F32, 32, 32, 16, 1, false});
      return recipes;
    }
    case Path::Fp8: {
      const bool is_fnuz = target.amd.fp8 == AmdFeatures::Fp8::Fnuz;
      const Scalar e4m3 = is_fnuz ? F8E4B8 : F8E4;
      const Scalar e5m2 = is_fnuz ? F8E5B16 : F8E5;
      return {{"e4m3", e4m3, 32, 32, 64, 1, true, Form::Chained},
              {"e5m2", e5m2, 16, 32, 128, 1, true, Form::Chained},
              {"from_e4m3", e4m3, 16, 16, 32, 1, true, Form::Widened},
              {"from_e5m2", e5m2, 16, 16, 32, 1, true, Form::Widened}};
    }
    case Path::WaveCopies:
      return {{"halves", F16, 64, 64, 64, 4, false, Form::Masked},
              {"bytes", I8, 16, 32, 32, 1, false}};
    case Path::BlockScales: return recipes_of_block_scales(target);
  }
  internal_error("a path has no self-test");
}

}  // namespace

std::vector<uint64_t> Trial::arguments(uint64_t address) const {
  std::vector<uint64_t> words;
  for (const size_t offset : offsets) words.push_back(address + offset);
  words.push_back(steps);
  return words;
}

std::vector<uint8_t> Trial::expected() const {
  std::vector<uint8_t> copy = memory;
  const std::vector<uint64_t> words = arguments(reinterpret_cast<uintptr_t>(copy.data()));
  check::interpret(tiles, {.grid = grid, .arguments = words});
  return copy;
}

std::vector<Trial> trials_of(Path path, const Target& target) {
  std::vector<Trial> trials;
  for (const Recipe& recipe : recipes_of(path, target)) {
    TrialWriter(recipe, trials.emplace_back()).write();
    trials.back().options.near_loads = target.amd.loads_from_buffers;
  }
  return trials;
}

}  // namespace despina::backend
