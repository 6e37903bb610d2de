#include "check/interpreter/faults.h"

namespace despina::check::interpreter {

Grid program_id(ProgramNumber program, const Grid& grid) {
  Grid id{};
  for (size_t axis = 0; axis < id.size(); ++axis) {
    id[axis] = static_cast<int32_t>(program % static_cast<uint64_t>(grid[axis]));
    program /= static_cast<uint64_t>(grid[axis]);
  }
  return id;
}

bool Faults::is_new(std::string_view kind, const ir::Op& op) const {
  return !warned_.contains({kind, op.location});
}

void Faults::report(std::string_view kind, const ir::Op& op, const std::string& detail) {
  if (!options_.warn) stop(kind, op, detail);
  if (warned_.emplace(kind, op.location).second) options_.warn(fault(kind, op, detail));
}

void Faults::advise(std::string_view kind, const ir::Op& op, const std::string& detail) {
  const bool is_news = warned_.emplace(kind, op.location).second;
  if (is_news && options_.advise) options_.advise(fault(kind, op, detail));
}

void Faults::stop(std::string_view kind, const ir::Op& op, const std::string& detail) const {
  throw fault(kind, op, detail);
}

KernelFault Faults::fault(std::string_view kind, const ir::Op& op,
                          const std::string& detail) const {
  return KernelFault(std::string(kind) + ": " + detail, function_.frames(op.location));
}

std::string Faults::program(ProgramNumber number) const {
  const Grid id = program_id(number, grid_);
  return "program (" + std::to_string(id[0]) + ", " + std::to_string(id[1]) + ", " +
         std::to_string(id[2]) + ")";
}

std::string Faults::lane(ProgramNumber number, const ir::Type& type, size_t index) const {
  std::string text = program(number);
  for (int axis = 0; axis < type.rank(); ++axis) {
    text += axis == 0 ? ", lane [" : ", ";
    text += std::to_string(coordinate(type, axis, index));
  }
  return type.is_tile() ? text + "]" : text;
}

std::string Faults::operation(const ir::Op& op) const {
  std::string text = "the " + std::string(ir::info(op.code).mnemonic);
  const std::vector<SourceFrame> frames = function_.frames(op.location);
  if (frames.empty()) return text;
  return text + " at " + frames.front().file + ":" + std::to_string(frames.front().line);
}

}  // namespace despina::check::interpreter
