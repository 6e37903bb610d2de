#include "gpu/finalise/finalise.h"

namespace despina::gpu {

using namespace ir;

namespace {

void name_barriers(Region& region, const Op* role, int lanes) {
  Op meeting;
  for (Op& op : region.ops) {
    if (op.code == Opcode::MeetRole) role = &(meeting = op);
    for (Region& inner : op.regions) name_barriers(inner, role, lanes);
    if (role == nullptr || (op.code != Opcode::Barrier && op.code != Opcode::MeetRole)) continue;
    op = role->attribute(1) == lanes ? Op{Opcode::SyncWarp, op.location}
                                     : Op{Opcode::MeetRole, op.location, {}, {}, role->attributes};
  }
}

}  // namespace

void name_role_barriers(Function& threads, const Context& context) {
  if (threads.producer_threads != 0) name_barriers(threads.body, nullptr, context.target.lanes());
}

}  // namespace despina::gpu
