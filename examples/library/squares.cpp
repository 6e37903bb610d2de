// Builds a kernel's IR, compiles it and launches it, with no Python.
//
//     squares [cpu | interpreter | cuda | sm_80 | sm_90]

#include <despina/compiler.h>
#include <despina/ir/builder.h>
#include <despina/ir/text.h>

#include <array>
#include <cstdio>
#include <string>

namespace {

using despina::ir::Opcode;
using despina::ir::Scalar;
using despina::ir::Value;

constexpr int kSize = 128;

/// out[i] = i * i, for each i below n.
despina::ir::Function squares() {
  despina::ir::Function function{.name = "squares"};
  const Value out = function.add_parameter({.name = "out"}, Scalar::Ptr);
  const Value n = function.add_parameter({.name = "n"}, Scalar::I32);

  despina::ir::Builder builder(function);
  const despina::ir::Type tile(Scalar::I32, {kSize});
  const Value index = builder.make(Opcode::Iota, tile, {}, {0});
  const Value inside =
      builder.compare(despina::ir::Predicate::Lt, index, builder.broadcast(n, tile));
  const Value addresses = builder.make(Opcode::AddPtr, tile.with(Scalar::Ptr),
                                       {builder.broadcast(out, tile), index}, {sizeof(int32_t)});
  builder.effect(Opcode::Store, {addresses, inside, builder.binary(Opcode::Mul, index, index)},
                 {0, 0});
  builder.finish();
  return function;
}

void run(const std::string& device) {
  // IR can also be kept as text, as `despina compile --stage tiles` prints it.
  const despina::ir::Function function = despina::ir::parse(despina::ir::print(squares()));
  const despina::CompiledKernel kernel(function, device);
  std::array<int32_t, kSize> values{};
  if (device.starts_with("cuda")) {
    const despina::DeviceBuffer buffer(sizeof values);
    buffer.copy_from(values.data());
    kernel.launch({1, 1, 1}, {buffer.data(), 5});
    buffer.copy_to(values.data());
  } else {
    kernel.launch({1, 1, 1}, {values.data(), 5});
  }
  for (int i = 0; i < 6; ++i) std::printf("%d ", values[i]);
  std::printf("\nFor sm_90 it has %d threads.\n", despina::compile_to_ptx(function, 90).threads);
}

}  // namespace

int main(int count, char** arguments) {
  try {
    run(count > 1 ? arguments[1] : "cpu");
    return 0;
  } catch (const despina::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
