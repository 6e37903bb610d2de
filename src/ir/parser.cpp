#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "despina/ir/builder.h"
#include "despina/ir/text.h"
#include "despina/ir/verify.h"
#include "ir/attribute_names.h"
#include "ir/evaluate.h"
#include "ir/scanner.h"

namespace despina::ir {
namespace {

/// Deeper text would overflow the stack of any pass that recurses.
constexpr int kMaxNesting = 256;

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Function run() {
    in_.skip_blank_lines();
    while (table_row()) in_.end_line();
    signature();
    region_body(function_.body, 0);
    in_.end_line();
    if (!in_.at_end()) in_.fail("text follows the kernel");
    return std::move(function_);
  }

 private:
  template <typename Number>
  Number field(std::string_view name) {
    in_.expect(name);
    return in_.number_in<Number>(in_.word());
  }

  Location location() {
    return static_cast<Location>(in_.accept('@') ? in_.number_in<uint32_t>(in_.word()) : 0);
  }

  bool table_row() {
    if (in_.accept("name")) {
      function_.names.push_back(in_.quoted());
    } else if (in_.accept("position")) {
      if (static_cast<size_t>(location()) != function_.positions.size()) {
        in_.fail("positions must be numbered in order");
      }
      function_.positions.push_back({field<uint32_t>("file"), field<uint32_t>("function"),
                                     field<int>("line"), field<int>("column"), location()});
    } else if (in_.accept("buffer")) {
      SharedBuffer& buffer = function_.buffers.emplace_back();
      buffer.purpose = in_.quoted();
      buffer.bytes = field<int>("bytes");
      buffer.alignment = field<int>("alignment");
      buffer.offset = field<int>("offset");
      buffer.is_piped = in_.accept("piped");
      buffer.location = location();
    } else if (in_.accept("layout")) {
      if (layout_number() != function_.layouts.size() + 1) {
        in_.fail("layouts must be numbered in order");
      }
      function_.layouts.push_back(layout());
    } else if (in_.accept("map")) {
      TensorMap& map = function_.tensor_maps.emplace_back();
      map = {field<int>("element"), field<int>("swizzle"), launch_value("base")};
      if (in_.accept("format")) map.format = TensorMap::Format{in_.number_in<uint8_t>(in_.word())};
      map.pads_with_nan = in_.accept("nan");
      map.is_im2col = in_.accept("im2col");
      map.is_described = in_.accept("described");
      if (map.is_described) map.varying = in_.number_in<uint16_t>(in_.word());
      while (in_.peek() != '\n') {
        const int box = field<int>("box");
        map.axes.push_back({launch_value("extent"), launch_value("stride"), box});
        if (!map.is_im2col) continue;
        map.axes.back().step = field<int>("step");
        map.axes.back().lower = field<int>("lower");
        map.axes.back().upper = field<int>("upper");
      }
    } else {
      return false;
    }
    return true;
  }

  uint32_t layout_number() { return in_.accept('#') ? in_.number_in<uint32_t>(in_.word()) : 0; }

  std::vector<int8_t> flat_bits(std::string_view name) {
    in_.expect(name);
    in_.expect('(');
    std::vector<int8_t> bits;
    while (!in_.accept(')')) {
      const auto mask = in_.number_in<uint32_t>(in_.word());
      if (std::popcount(mask) > 1) in_.fail("each figure of a layout is a power of two, or zero");
      bits.push_back(mask == 0 ? kNoBit : static_cast<int8_t>(log2_of(mask)));
    }
    return bits;
  }

  Layout layout() {
    Layout layout;
    for (const int bit : flat_bits("registers")) {
      if (mask_of(bit) <= layout.registers) in_.fail("a layout's registers must rise");
      layout.registers |= mask_of(bit);
    }
    std::vector<int8_t> threads = flat_bits("lanes");
    std::ranges::copy(flat_bits("warps"), std::back_inserter(threads));
    if (threads.size() > layout.thread.size()) in_.fail("a layout has too many threads");
    std::ranges::copy(threads, layout.thread.begin());
    if (in_.peek() == '\n') return layout;
    const std::vector<int8_t> fragment = flat_bits("fragment");
    if (fragment.size() != layout.fragment.size()) in_.fail("a fragment has two figures");
    std::ranges::copy(fragment, layout.fragment.begin());
    return layout;
  }

  void block() {
    const auto warps = in_.number_in<uint16_t>(in_.word());
    const auto lanes = field<uint16_t>("lanes");
    function_.block = {log2_of(lanes), log2_of(lanes) + log2_of(warps)};
    if (!std::has_single_bit(warps) || !std::has_single_bit(lanes) ||
        function_.block.thread_bits > kMaxThreadBits) {
      in_.fail("no GPU has such warps and lanes");
    }
  }

  LaunchValue launch_value(std::string_view name) {
    in_.expect(name);
    in_.expect('(');
    const auto names = launch_step_names();
    std::vector<LaunchValue::Step> steps;
    while (!in_.accept(')')) {
      const auto named = std::ranges::find(names, in_.word());
      if (named == names.end()) in_.fail("a tensor map's expression has an unknown step");
      const auto kind = static_cast<LaunchValue::Kind>(named - names.begin());
      const bool has_operand = kind <= LaunchValue::Kind::Parameter;
      steps.push_back({kind, has_operand ? in_.number_in<int64_t>(in_.word()) : 0});
    }
    return LaunchValue(std::move(steps));
  }

  void signature() {
    in_.expect("kernel");
    function_.name = in_.quoted();
    if (in_.accept("warps")) block();
    if (in_.accept("threads")) function_.threads = in_.number_in<int>(in_.word());
    if (in_.accept("producers")) function_.producer_threads = in_.number_in<int>(in_.word());
    if (in_.accept("registers")) function_.registers = in_.number_in<int>(in_.word());
    if (in_.accept("anchor")) function_.anchor = in_.number_in<int>(in_.word());
    function_.is_persistent = in_.accept("persistent");
    function_.is_split = in_.accept("split");
    if (in_.accept("occupancy")) function_.least_occupancy = in_.number_in<int>(in_.word());
    if (in_.accept("rounds")) function_.round_bytes = in_.number_in<int>(in_.word());
    if (in_.accept("raster")) function_.raster_width = in_.number_in<int>(in_.word());
    if (in_.accept("cluster")) function_.cluster = in_.number_in<int>(in_.word());
    function_.joins_programs = in_.accept("joined");
    function_.has_pairs = in_.accept("paired");
    in_.expect('(');
    if (in_.accept(')')) return;
    do {
      function_.body.arguments.push_back(definition());
      Parameter& parameter = function_.parameters.emplace_back();
      parameter.name = in_.quoted();
      if (in_.accept("divisibility")) parameter.divisibility = in_.number_in<int>(in_.word());
      parameter.non_negative = in_.accept("non_negative");
      parameter.is_apart = in_.accept("apart");
      parameter.is_near = in_.accept("near");
    } while (in_.accept(','));
    in_.expect(')');
  }

  void region_body(Region& region, int depth) {
    if (depth > kMaxNesting) in_.fail("regions nest deeper than " + std::to_string(kMaxNesting));
    in_.expect('{');
    in_.end_line();
    while (!in_.accept('}')) {
      if (in_.accept("trap_if")) {
        trap_as_assertion(region);
      } else {
        region.ops.push_back(operation(depth));
      }
      in_.end_line();
    }
  }

  /// Stored text may hold this operation, which fails where its operand is true.
  void trap_as_assertion(Region& region) {
    const Value fails = use();
    const auto where = location();
    const Type type = function_.type(fails);
    const Value all = function_.new_value(type);
    const Value holds = function_.new_value(type);
    region.ops.push_back({Opcode::Constant, where, {}, {all}, {1}});
    region.ops.push_back({Opcode::Xor, where, {fails, all}, {holds}});
    region.ops.push_back(
        {.code = Opcode::Assert, .location = where, .operands = {holds}, .text = "trap"});
  }

  Op operation(int depth) {
    Values results;
    if (in_.peek() == '%') {
      results = list(&Parser::definition);
      in_.expect('=');
    }
    Op op{.code = opcode(), .results = std::move(results)};
    if (in_.peek() == '%') op.operands = list(&Parser::use);
    if (in_.accept('[')) {
      do {
        op.attributes.push_back(attribute(op, in_.word()));
      } while (in_.accept(','));
      in_.expect(']');
    }
    if (in_.peek() == '"') op.text = in_.quoted();
    op.location = location();
    while (in_.peek() != '\n') {
      Region& region = op.regions.emplace_back();
      if (in_.accept('(')) {
        region.arguments = list(&Parser::definition);
        in_.expect(')');
      }
      region_body(region, depth + 1);
    }
    return op;
  }

  Opcode opcode() {
    const std::string_view mnemonic = in_.word();
    for (int code = 0; code < kOpcodeCount; ++code) {
      if (info(static_cast<Opcode>(code)).mnemonic == mnemonic) return static_cast<Opcode>(code);
    }
    in_.fail("no operation is called '" + std::string(mnemonic) + "'");
  }

  int64_t attribute(const Op& op, std::string_view word) const {
    const auto names = attribute_names(op.code, op.attributes.size());
    const auto named = std::ranges::find(names, word);
    if (named != names.end()) return named - names.begin();
    if (word.starts_with("0x"))
      return static_cast<int64_t>(in_.number_in<uint64_t>(word.substr(2), 16));
    if (op.code != Opcode::Constant || op.results.empty()) return in_.number_in<int64_t>(word);
    return static_cast<int64_t>(constant(word, function_.scalar(op.result())));
  }

  uint64_t constant(std::string_view word, Scalar scalar) const {
    if (scalar == Scalar::F64) return float_bits(in_.number_in<double>(word), scalar);
    if (is_float(scalar)) return float_bits(in_.number_in<float>(word), scalar);
    return truncated(static_cast<uint64_t>(in_.number_in<int64_t>(word)), scalar);
  }

  Values list(Value (Parser::*item)()) {
    Values values = {(this->*item)()};
    while (in_.accept(',')) values.push_back((this->*item)());
    return values;
  }

  Value definition() {
    in_.expect('%');
    const std::string_view name = in_.word();
    in_.expect(':');
    const Value value = function_.new_value(type());
    if (!values_.emplace(name, value).second)
      in_.fail("%" + std::string(name) + " is defined twice");
    return value;
  }

  Value use() {
    in_.expect('%');
    const std::string_view name = in_.word();
    const auto found = values_.find(name);
    if (found == values_.end()) in_.fail("%" + std::string(name) + " is not defined");
    return found->second;
  }

  /// Names the line in an error of Type's own.
  template <typename Maker>
  Type checked(Maker make) const {
    try {
      return make();
    } catch (const CompileError& error) {
      in_.fail(error.what());
    }
  }

  Type type() {
    for (int each = 1; each <= static_cast<int>(Kind::Cursor); ++each) {
      if (!in_.accept(name_of(static_cast<Kind>(each)))) continue;
      in_.expect('<');
      const Type type = type_of_kind(static_cast<Kind>(each));
      in_.expect('>');
      return type;
    }
    const Type plain = tile();
    return plain.with_layout(layout_number());
  }

  Type type_of_kind(Kind kind) {
    const bool has_stages = kind == Kind::Shared || kind == Kind::Tmem;
    if (!has_stages && kind < Kind::Mbarriers) {
      const Type type = tile().as(kind);
      return type.with_layout(layout_number());
    }
    const auto count = in_.number_in<int>(in_.word());
    if (!has_stages) return checked([&] { return Type::counted(kind, count); });
    in_.expect("x");
    const Type each = tile();
    if (kind == Kind::Tmem) {
      const bool holds_scales = in_.accept("scales");
      return checked([&] { return each.tmem(count, holds_scales); });
    }
    const int inner_axis = field<int>("inner");
    const bool is_transposed = in_.accept("transposed");
    return checked([&] { return each.shared(count, inner_axis, is_transposed); });
  }

  Type tile() {
    const Scalar element = scalar();
    if (!in_.accept('[')) return element;
    std::vector<int64_t> shape;
    for (std::string_view dims = in_.word(); !dims.empty();) {
      const std::string_view first = dims.substr(0, dims.find('x'));
      shape.push_back(in_.number_in<int64_t>(first));
      dims.remove_prefix(std::min(first.size() + 1, dims.size()));
    }
    in_.expect(']');
    return checked([&] { return Type(element, shape); });
  }

  Scalar scalar() {
    const std::string_view name = in_.word();
    for (int each = 0; each <= static_cast<int>(Scalar::Ptr); ++each) {
      if (name_of(static_cast<Scalar>(each)) == name) return static_cast<Scalar>(each);
    }
    in_.fail("no type is called '" + std::string(name) + "'");
  }

  Scanner in_;
  Function function_;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace

Function parse(std::string_view text) {
  Function function = Parser(text).run();
  try {
    verify(function);
  } catch (const InternalError& error) {
    // Here the fault is in the text, not in Despina.
    throw CompileError(error.what());
  }
  return function;
}

}  // namespace despina::ir
