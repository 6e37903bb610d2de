#pragma once

#include "despina/ir/builder.h"

namespace despina::cpu {

/// Builds a LibCall's result from operations that vectorise, if it is one of the common functions.
/// Otherwise it adds nothing and returns no value.
ir::Value spell_out(ir::Builder& builder, const ir::Op& call);

}  // namespace despina::cpu
