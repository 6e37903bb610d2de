// What an author asks for by name: assembly, advice to the scheduler, and offsets into buffers.

#include <string>

#include "emit/amdgpu/kernel.h"
#include "ir/amd_assembly.h"

namespace despina::emit::gcn {
namespace {

/// No register is narrower than 16 bits.
Type register_type(Type type) {
  return type == "i1" || type == "i8" ? "i32" : type;
}

}  // namespace

void write_assembly(Kernel& kernel, const ir::Op& op) {
  const ir::AmdAssembly assembly = ir::amd_assembly(op, kernel.target.name());
  Text arguments;
  for (const Operand operand : kernel.in(op.operands)) {
    const Operand word = kernel.cast("zext", operand, register_type(operand.type));
    arguments.add(arguments.empty() ? "#" : ", #", word);
  }
  Text types;
  for (const ir::Value result : op.results) {
    types.add(types.empty() ? "#" : ", #", register_type(kernel.type(result)));
  }
  const bool gives_many = op.results.size() > 1;
  const std::string type = gives_many ? "{" + types.take() + "}" : types.take();
  // It may read other lanes, so it must not move to where fewer of them run.
  const bool is_pure = op.attribute<bool>(1);
  Text call;
  call.add(R"(call # asm #"#", "#"(#) convergent nounwind#)", type.empty() ? "void" : type,
           is_pure ? "" : "sideeffect ", escaped(assembly.code), escaped(assembly.constraints),
           arguments.view(), is_pure ? " readnone" : "");
  if (op.results.empty()) return kernel.line("#", call.view());
  const Operand all = kernel.compute(register_type(kernel.type(op.results[0])), "#", call.view());
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Type own = kernel.type(op.results[i]);
    const Operand word =
        gives_many ? kernel.compute(register_type(own), "extractvalue # $, #", type, all, i) : all;
    kernel.bind(op.results[i], kernel.cast("trunc", word, own));
  }
}

void write_advice(Kernel& kernel, const ir::Op& op) {
  if (op.attribute<ir::Advice>(0) == ir::Advice::Boundary) {
    kernel.call("void", "llvm.amdgcn.sched.barrier", {Operand::i32(op.attribute(1))});
  } else {
    kernel.call("void", "llvm.amdgcn.s.setprio", {Operand::constant("i16", op.attribute(1))});
  }
}

Operand write_buffer_arithmetic(Kernel& kernel, const ir::Op& op) {
  const int64_t step = op.attribute(0);
  const Operand bytes = kernel.compute("i32", "mul #, #", kernel.in(op.operands.back()), step);
  if (op.code == ir::Opcode::InBuffer) {
    return kernel.compute("i1", "icmp ule #, #", bytes, ir::kBufferBytes - step);
  }
  const Operand distance = kernel.cast("zext", bytes, "i64");
  return kernel.compute(kGlobalPointer, "getelementptr i8, #, #", kernel.in(op.operands[0]),
                        distance);
}

}  // namespace despina::emit::gcn
