#include "gpu/plan/describe.h"

#include "gpu/mma/mma.h"

namespace despina::gpu {

using namespace ir;

namespace {

std::string_view access_name(Opcode code) {
  switch (code) {
    case Opcode::Load: return "load";
    case Opcode::Store: return "store";
    case Opcode::StageAsync: return "cp.async";
    default: return "atomic";
  }
}

std::string_view why_narrow(const Op& access, const AccessShape& shape,
                            const analysis::AccessAnalysis& facts, int64_t moved) {
  if (moved < shape.vector) return "that is the run which a thread holds";
  if (shape.contiguous == 1) return "the addresses are not known to be contiguous";
  if (shape.contiguous == shape.vector)
    return "only runs of that length are known to be contiguous";
  if (facts[access.operands[0]].axes[shape.axis].divisibility <= shape.vector_bytes()) {
    return "a pointer, offset or stride is not known to be a multiple of 16 bytes";
  }
  return "the mask's bound is not known to be a multiple of 16 bytes";
}

}  // namespace

std::string describe_access(const Op& access, Type tile, const AccessShape& shape,
                            const analysis::AccessAnalysis& facts, int64_t moved) {
  const int64_t bytes = moved * shape.element_bytes;
  std::string text = std::string(access_name(access.code)) + " of " + tile.text() + ": " +
                     std::to_string(bytes) + (bytes == 1 ? " byte" : " bytes") + " at a time";
  if (bytes < kVectorBytes) text.append(", as ").append(why_narrow(access, shape, facts, moved));
  return text;
}

std::string describe_dot(const Function& function, const Op& dot) {
  const DotShape shape(function, dot);
  const Scalar element = function.scalar(dot.operands[0]);
  std::string text = "dot of " + std::string(name_of(element)) + ", " + std::to_string(shape.m) +
                     "x" + std::to_string(shape.n) + "x" + std::to_string(shape.k) + ": ";
  const auto engine = dot.attribute<Instruction>(kDotEngine);
  if (engine == Instruction::Fma) {
    return text + "no tensor cores, which need 32 bytes of K, 64 of f64, and take f32 only as tf32";
  }
  text += engine == Instruction::Wgmma     ? "wgmma"
          : engine == Instruction::MmaSync ? "mma.sync"
                                           : "matrix cores";
  if (element == Scalar::F32 && engine != Instruction::MatrixCore)
    text += " in tf32, which drops 13 bits of each operand";
  if (dot.attribute<bool>(kDotKeepsA)) text += ", left operand from registers";
  if (dot.attribute<bool>(kDotCrosses)) text += ", running on into the next iteration";
  return text;
}

void describe_pipeline(const Op& loop, const LoopPlan& plan, Remarks& remarks) {
  if (plan.loads.empty()) {
    if (plan.refusal.empty()) return;
    return remarks.push_back(
        {loop.location, "loop: not pipelined, as " + std::string(plan.refusal)});
  }
  std::string text = "loop: " + std::to_string(plan.stages) + " stages";
  if (plan.turn_starts_at != nullptr) text += ", two warp groups taking turns";
  remarks.push_back({loop.location, text});
  for (const PipelinedLoad& stream : plan.loads) {
    remarks.push_back(
        {stream.load->location,
         stream.box ? "load: fetched ahead by TMA"
                    : "load: fetched ahead, but not by TMA, as " + std::string(stream.refusal)});
  }
}

void describe_bands(const Function& tiles, int least_width, Remarks& remarks) {
  Location last_dot = Location::Unknown;
  walk(tiles.body, [&](const Op& op) {
    if (op.code == Opcode::Dot) last_dot = op.location;
  });
  remarks.push_back({last_dot, "grid: programs run in bands, to share operands in L2, from " +
                                   std::to_string(least_width) + " along axis 0"});
}

void describe_fetchers(const ProducerPlan& plan, Remarks& remarks) {
  const std::string threads = std::to_string(plan.crew.producer_threads);
  for (const MainLoop& leg : plan.main_loops) {
    describe_pipeline(*leg.loop, leg.plan, remarks);
    remarks.push_back({leg.loop->location, "loop: " + threads + " more threads do its fetching"});
  }
  for (const auto& [load, box] : plan.prefetched) {
    remarks.push_back({load->location, "load: brought into L2 ahead by TMA"});
  }
  if (!plan.meetings.empty()) {
    remarks.push_back({plan.main_loops[0].loop->location,
                       "loop: its fetching keeps its order with the kernel's waits and stores"});
  }
  // Only the loop over the grid has no line of its own.
  if (plan.rounds != nullptr && plan.rounds->location == Location::Unknown) {
    remarks.push_back({plan.main_loops[0].loop->location,
                       "loop: each program stays to do the work of later ones"});
  }
}

}  // namespace despina::gpu
