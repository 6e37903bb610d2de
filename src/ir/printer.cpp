#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include "despina/ir/builder.h"
#include "despina/ir/text.h"
#include "ir/attribute_names.h"
#include "ir/evaluate.h"

namespace despina::ir {
namespace {

/// It prints malformed functions too, since the verifier quotes them.
class Printer {
 public:
  Printer(const Function& function, Locations locations)
      : function_(function), locations_(locations), numbers_(function.types.size(), Value::kNone) {}

  std::string whole() {
    if (locations_ == Locations::Print) source_tables();
    for (const SharedBuffer& buffer : function_.buffers) shared_buffer(buffer);
    for (const TensorMap& map : function_.tensor_maps) tensor_map(map);
    for (size_t index = 0; index < function_.layouts.size(); ++index) layout(index);
    signature();
    region_body(function_.body);
    text_ += '\n';
    return std::move(text_);
  }

  std::string single(const Op& op) {
    whole();  // Numbers the values.
    text_.clear();
    op_head(op);
    return std::move(text_);
  }

 private:
  void source_tables() {
    for (const std::string& name : function_.names) {
      text_ += "name ";
      quoted(name);
      text_ += '\n';
    }
    for (size_t index = 1; index < function_.positions.size(); ++index) {
      const SourcePosition& at = function_.positions[index];
      text_ += "position @";
      number(index);
      field("file", at.file);
      field("function", at.function);
      field("line", at.line);
      field("column", at.column);
      location(at.caller);
      text_ += '\n';
    }
  }

  void shared_buffer(const SharedBuffer& buffer) {
    text_ += "buffer ";
    quoted(buffer.purpose);
    field("bytes", buffer.bytes);
    field("alignment", buffer.alignment);
    field("offset", buffer.offset);
    if (buffer.is_piped) text_ += " piped";
    location(buffer.location);
    text_ += '\n';
  }

  /// Each bit of a register's, a lane's and a warp's number adds its figure to the flat index.
  void layout(size_t index) {
    const Layout& layout = function_.layouts[index];
    const Block block = function_.block;
    const auto bits = [&](std::string_view name, const auto& flat_bits) {
      text_.append(" ").append(name).append(" (");
      for (const int bit : flat_bits) {
        if (text_.back() != '(') text_ += ' ';
        number(mask_of(bit));
      }
      text_ += ')';
    };
    text_ += "layout #";
    number(index + 1);
    bits("registers", bits_of(layout.registers));
    bits("lanes", std::span(layout.thread).first(block.lane_bits));
    // Workers may have more warps than the kernel's own.
    int end = block.thread_bits;
    while (layout.selected_by(end) != 0) ++end;
    bits("warps", std::span(layout.thread).first(end).subspan(block.lane_bits));
    if (layout.fragment != Layout().fragment) bits("fragment", layout.fragment);
    text_ += '\n';
  }

  void tensor_map(const TensorMap& map) {
    text_ += "map";
    field("element", map.element_bytes);
    field("swizzle", map.swizzle_bytes);
    launch_value("base", map.base);
    if (map.format != TensorMap::Format::Bits) field("format", static_cast<int>(map.format));
    if (map.pads_with_nan) text_ += " nan";
    if (map.is_im2col) text_ += " im2col";
    if (map.is_described) field("described", map.varying);
    for (const TensorMap::Axis& axis : map.axes) {
      field("box", axis.box);
      launch_value("extent", axis.extent);
      launch_value("stride", axis.stride);
      if (!map.is_im2col) continue;
      field("step", axis.step);
      field("lower", axis.lower);
      field("upper", axis.upper);
    }
    text_ += '\n';
  }

  /// In postfix order, such as "extent (parameter 2 const 1 max)".
  void launch_value(std::string_view name, const LaunchValue& value) {
    text_.append(" ").append(name).append(" (");
    for (const auto& [kind, operand] : value.steps()) {
      if (text_.back() != '(') text_ += ' ';
      text_ += launch_step_names()[static_cast<size_t>(kind)];
      if (kind > LaunchValue::Kind::Parameter) continue;
      text_ += ' ';
      number(operand);
    }
    text_ += ')';
  }

  void signature() {
    text_ += "kernel ";
    quoted(function_.name);
    if (function_.block.thread_bits != 0) {
      field("warps", function_.block.warps());
      field("lanes", function_.block.lanes());
    }
    if (function_.threads != 0) field("threads", function_.threads);
    if (function_.producer_threads != 0) field("producers", function_.producer_threads);
    if (function_.registers != 0) field("registers", function_.registers);
    if (function_.anchor >= 0) field("anchor", function_.anchor);
    if (function_.is_persistent) text_ += " persistent";
    if (function_.is_split) text_ += " split";
    if (function_.least_occupancy != 1) field("occupancy", function_.least_occupancy);
    if (function_.round_bytes != 0) field("rounds", function_.round_bytes);
    if (function_.raster_width != 0) field("raster", function_.raster_width);
    if (function_.cluster != 1) field("cluster", function_.cluster);
    if (function_.joins_programs) text_ += " joined";
    if (function_.has_pairs) text_ += " paired";
    text_ += " (";
    const Values& arguments = function_.body.arguments;
    for (size_t index = 0; index < arguments.size(); ++index) {
      if (index != 0) text_ += ", ";
      definition(arguments[index]);
      if (index >= function_.parameters.size()) continue;
      const Parameter& parameter = function_.parameters[index];
      text_ += ' ';
      quoted(parameter.name);
      if (parameter.divisibility != 1) field("divisibility", parameter.divisibility);
      if (parameter.non_negative) text_ += " non_negative";
      if (parameter.is_apart) text_ += " apart";
      if (parameter.is_near) text_ += " near";
    }
    text_ += ')';
  }

  void region_body(const Region& region) {
    text_ += " {\n";
    indent_ += 2;
    for (const Op& op : region.ops) operation(op);
    indent_ -= 2;
    text_.append(indent_, ' ');
    text_ += '}';
  }

  void operation(const Op& op) {
    text_.append(indent_, ' ');
    op_head(op);
    for (const Region& region : op.regions) {
      if (!region.arguments.empty()) {
        text_ += " (";
        definitions(region.arguments);
        text_ += ')';
      }
      region_body(region);
    }
    text_ += '\n';
  }

  void op_head(const Op& op) {
    definitions(op.results);
    if (!op.results.empty()) text_ += " = ";
    text_ += info(op.code).mnemonic;
    for (size_t index = 0; index < op.operands.size(); ++index) {
      text_ += index == 0 ? " " : ", ";
      use(op.operands[index]);
    }
    for (size_t index = 0; index < op.attributes.size(); ++index) {
      text_ += index == 0 ? " [" : ", ";
      attribute(op, index);
    }
    if (!op.attributes.empty()) text_ += ']';
    if (!op.text.empty()) {
      text_ += ' ';
      quoted(op.text);
    }
    location(op.location);
  }

  void attribute(const Op& op, size_t position) {
    const int64_t value = op.attributes[position];
    if (op.code == Opcode::Constant && op.results.size() == 1 && known(op.result())) {
      constant(static_cast<uint64_t>(value), function_.scalar(op.result()));
      return;
    }
    const auto names = attribute_names(op.code, position);
    if (static_cast<size_t>(value) < names.size()) {
      text_ += names[value];
    } else {
      number(value);
    }
  }

  void constant(uint64_t bits, Scalar scalar) {
    const bool fits = bits == truncated(bits, scalar);
    if (fits && is_integer(scalar)) {
      number(scalar == Scalar::I1 ? static_cast<int64_t>(bits) : sign_extended(bits, scalar));
    } else if (!fits || !is_float(scalar) || !std::isfinite(float_value(bits, scalar))) {
      text_ += "0x";
      number(bits, 16);
    } else if (scalar == Scalar::F64) {
      number(float_value(bits, scalar));
    } else {
      number(static_cast<float>(float_value(bits, scalar)));
    }
  }

  void definitions(const Values& values) {
    for (size_t index = 0; index < values.size(); ++index) {
      if (index != 0) text_ += ", ";
      definition(values[index]);
    }
  }

  void definition(Value value) {
    use(value);
    if (!known(value)) return;
    text_ += ": ";
    text_ += function_.type(value).text();
  }

  void use(Value value) {
    text_ += '%';
    if (!known(value)) {
      text_ += "none";
      return;
    }
    if (numbers_[value.id] == Value::kNone) numbers_[value.id] = next_number_++;
    number(numbers_[value.id]);
  }

  bool known(Value value) const { return value.id < numbers_.size(); }

  void location(Location at) {
    if (locations_ == Locations::Omit || at == Location::Unknown) return;
    text_ += " @";
    number(static_cast<uint32_t>(at));
  }

  void field(std::string_view name, int64_t value) {
    text_ += ' ';
    text_ += name;
    text_ += ' ';
    number(value);
  }

  template <typename Number, typename... Base>
  void number(Number value, Base... base) {
    std::array<char, 32> digits{};
    text_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value, base...).ptr);
  }

  /// Any byte that is not plain ASCII becomes a backslash and two hexadecimal digits.
  void quoted(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    text_ += '"';
    for (const char character : text) {
      const auto byte = static_cast<unsigned char>(character);
      if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\') {
        text_ += character;
      } else {
        text_ += {'\\', kDigits[byte >> 4], kDigits[byte & 15]};
      }
    }
    text_ += '"';
  }

  const Function& function_;
  Locations locations_;
  std::vector<uint32_t> numbers_;
  uint32_t next_number_ = 0;
  size_t indent_ = 0;
  std::string text_;
};

}  // namespace

std::string print(const Function& function, Locations locations) {
  return Printer(function, locations).whole();
}

std::string print(const Function& function, const Op& op) {
  return Printer(function, Locations::Omit).single(op);
}

}  // namespace despina::ir
