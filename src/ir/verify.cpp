#include "despina/ir/verify.h"

#include <bit>
#include <string>
#include <vector>

#include "despina/ir/text.h"
#include "ir/attribute_names.h"
#include "ir/cluster.h"
#include "ir/scheduled/rules.h"
#include "ir/type_rules.h"

namespace despina::ir {
namespace {

bool count_fits(size_t count, int expected) {
  return expected == OpInfo::Many || count == static_cast<size_t>(expected);
}

bool belongs(Level op, Level function) {
  if (op == function || op == Level::Both) return true;
  if (op == Level::Gpu) return function != Level::Tile;
  return op == Level::Tile && function == Level::Scheduled;
}

/// Checks structure and scope; types are left to `type_violation`.
class Verifier {
 public:
  Verifier(const Function& function, std::string_view pass)
      : function_(function),
        level_(function.level()),
        pass_(pass),
        states_(function.types.size(), State::Undefined) {}

  void run() {
    check_tables();
    check_parameters();
    check_region(function_.body);
    require(function_.body.yielded().empty(), "a kernel yields nothing");
    if (level_ != Level::Scheduled) return;
    for (const auto find : {structure_violation, protocol_violation}) {
      const Violation violation = find(function_);
      current_ = violation.op;
      require(violation.reason.empty(), violation.reason);
    }
  }

 private:
  enum class State : uint8_t { Undefined, InScope, OutOfScope };

  void require(bool holds, std::string_view reason) const {
    if (holds) return;
    std::string message = "invalid IR in " + function_.name;
    if (!pass_.empty()) message.append(" after ").append(pass_);
    message.append(": ").append(reason);
    if (current_ != nullptr) message += "\n  " + print(function_, *current_) + operand_types();
    throw InternalError(message);
  }

  std::string operand_types() const {
    std::string text;
    for (const Value operand : current_->operands) {
      text += text.empty() ? "\n  with operands " : ", ";
      text += operand.id < states_.size() ? function_.type(operand).text() : "none";
    }
    return text;
  }

  bool exists(Location location) const {
    return static_cast<size_t>(location) < function_.positions.size();
  }

  void check_tables() const {
    for (size_t index = 1; index < function_.positions.size(); ++index) {
      const SourcePosition& at = function_.positions[index];
      require(at.file < function_.names.size() && at.function < function_.names.size(),
              "a position has no name");
      require(static_cast<size_t>(at.caller) < index, "a position comes before its caller");
    }
    for (const SharedBuffer& buffer : function_.buffers) {
      require(exists(buffer.location) && buffer.bytes >= 0 && buffer.offset >= 0 &&
                  buffer.alignment > 0 && buffer.offset % buffer.alignment == 0,
              "a shared buffer is malformed");
    }
    for (const TensorMap& map : function_.tensor_maps) {
      require(map.is_well_formed(), "hardware has no such tensor map");
    }
    require(function_.anchor < std::ssize(function_.parameters), "the anchor is no parameter");
    require(function_.threads >= 0, "the count of threads is negative");
    require(function_.producer_threads == 0 ||
                (function_.producer_threads > 0 &&
                 (level_ == Level::Scheduled || function_.producer_threads < function_.threads)),
            "the producers must be some of the threads");
    require(function_.least_occupancy > 0 && function_.raster_width >= 0,
            "the occupancy or the raster is out of range");
    require(std::has_single_bit(static_cast<unsigned>(function_.cluster)) &&
                function_.cluster <= kMostCluster,
            "no cluster has so many blocks");
    require(!function_.has_pairs || blocks_in_program(function_) > 1, "a pair is in one program");
    require(function_.layouts.empty() || level_ == Level::Scheduled,
            "only Scheduled IR has layouts");
  }

  void check_parameters() const {
    const Values& arguments = function_.body.arguments;
    require(arguments.size() == function_.parameters.size(), "each argument needs a parameter");
    for (size_t index = 0; index < arguments.size(); ++index) {
      const Value argument = arguments[index];
      require(argument.id < states_.size() && !function_.type(argument).is_tile(),
              "a parameter is no scalar");
      require(function_.type(argument).kind() == Kind::Plain, "a parameter is no scalar");
      const int divisibility = function_.parameters[index].divisibility;
      require(divisibility > 0 && std::has_single_bit(static_cast<unsigned>(divisibility)),
              "a parameter's divisibility is no power of two");
    }
  }

  void define(const Values& values) {
    for (const Value value : values) {
      require(value.id < states_.size(), "a value has no type");
      require(states_[value.id] == State::Undefined, "a value is defined twice");
      require(level_ != Level::Thread || !function_.type(value).is_tile(),
              "Thread IR has no tiles");
      const Type& type = function_.type(value);
      require(level_ == Level::Scheduled || type.kind() == Kind::Plain,
              "this type belongs to Scheduled IR");
      require(level_ == Level::Tile || type.is_power_of_two(),
              "past Tile IR, every dimension is a power of two");
      require(type.layout() <= function_.layouts.size(), "no such layout");
      states_[value.id] = State::InScope;
    }
  }

  void leave(const Values& values) {
    for (const Value value : values) states_[value.id] = State::OutOfScope;
  }

  void check_region(const Region& region) {
    require(!region.ops.empty() && region.ops.back().code == Opcode::Yield,
            "a region does not end in yield");
    define(region.arguments);
    const Op* const parent = current_;
    for (const Op& op : region.ops) {
      current_ = &op;
      require(op.code != Opcode::Yield || &op == &region.ops.back(), "yield must come last");
      check_op(op);
    }
    current_ = parent;
    leave(region.arguments);
    for (const Op& op : region.ops) leave(op.results);
  }

  void check_op(const Op& op) {
    const OpInfo& row = info(op.code);
    require(belongs(row.level, level_) && (level_ == Level::Tile || !is_legalised_away(op.code)),
            "this operation belongs to another level");
    for (const Value operand : op.operands) {
      require(operand.id < states_.size() && states_[operand.id] == State::InScope,
              "an operand is not defined here");
    }
    require(count_fits(own_operands(function_, op).size(), row.operands),
            "wrong number of operands");
    require(count_fits(op.results.size(), row.results), "wrong number of results");
    const bool names_vectors =
        !function_.layouts.empty() && is_access(op.code) && op.code != Opcode::CopyAsync;
    require(count_fits(op.attributes.size(),
                       row.attributes + (names_vectors ? int{kAccessAttributeCount} : 0)),
            "wrong number of attributes");
    require(count_fits(op.regions.size(), row.regions), "wrong number of regions");
    require(exists(op.location), "no such location");
    for (size_t position = 0; position < op.attributes.size(); ++position) {
      const size_t choices = attribute_names(op.code, position).size();
      require(choices == 0 || op.attribute<size_t>(position) < choices, "no such attribute value");
    }
    for (const Region& region : op.regions) check_region(region);
    define(op.results);
    const std::string_view violation = type_violation(function_, op);
    require(violation.empty(), violation);
    if (level_ != Level::Scheduled) return;
    for (const auto find : {kind_violation, layout_violation, authored_violation}) {
      const std::string_view reason = find(function_, op);
      require(reason.empty(), reason);
    }
  }

  const Function& function_;
  Level level_;
  std::string_view pass_;
  std::vector<State> states_;
  const Op* current_ = nullptr;
};

}  // namespace

void verify(const Function& function, std::string_view after_pass) {
  Verifier(function, after_pass).run();
}

}  // namespace despina::ir
