// clusterlaunchcontrol, by which a running cluster takes over one that has not started. It always
// gets the next, if there is one.

#include "step.h"

namespace executor {
namespace {

/// Hardware's form is not published. Here it is the first block's id, and whether there is one.
using Response = std::array<uint32_t, 4>;

Behaviour try_cancel(Mnemonic& mnemonic) {
  mnemonic.require({"async", "mbarrier::complete_tx::bytes"});
  const Space space = mnemonic.take_space();
  const bool multicasts = mnemonic.take("multicast::cluster::all");
  const auto run = [=](Step& step) {
    for (const int lane : step.lanes()) {
      Response response{};
      if (const std::optional<Extent> id = step.launch.take_cluster()) {
        const Extent& size = step.launch.cluster;
        response = {(*id)[0] * size[0], (*id)[1] * size[1], (*id)[2] * size[2], 1};
      }
      const uint32_t target = step.shared_place(space, 0, lane).offset;
      const uint32_t signal = step.shared_place(space, 1, lane).offset;
      for (const Block& each : step.cluster.blocks) {
        if (!multicasts && &each != &step.block) continue;
        Block& block = step.cluster.block_of_rank(each.rank);
        const Access write = step.report_to({&block, signal}, sizeof response, [] {});
        step.touch({&block, target}, sizeof response, write, response.data());
      }
    }
  };
  return {run, 2};
}

Behaviour query_cancel(Mnemonic& mnemonic) {
  uint32_t first = 0;
  size_t count = 1;
  if (mnemonic.take("is_canceled")) {
    first = 3;
  } else if (const auto axis = mnemonic.take_after("get_first_ctaid::")) {
    first = axis->at(0) - 'x';
  } else {
    mnemonic.require({"get_first_ctaid", "v4"});
    count = 4;
  }
  mnemonic.take_type();
  const auto run = [=](Step& step) {
    for (uint32_t word = first; const Operand& target : step.elements(0, count)) {
      const Lanes& half = step.in(step.operands[1].half(word / 2));
      for (const int lane : step.lanes()) step.out(target)[lane] = half[lane] >> word % 2 * 32;
      ++word;
    }
  };
  return {run, 2};
}

}  // namespace

Decoded decode_launch_control(Mnemonic& mnemonic) {
  if (mnemonic.name() != "clusterlaunchcontrol") return std::nullopt;
  mnemonic.require({"b128"});
  if (mnemonic.take("try_cancel")) return try_cancel(mnemonic);
  mnemonic.require({"query_cancel"});
  return query_cancel(mnemonic);
}

}  // namespace executor
