#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {

Kernel::Kernel(const ir::Function& function, const Target& target, const Options& options)
    : function(function),
      target(target),
      options(options),
      roots(function),
      uses(ir::use_counts(function)),
      metadata(function, options.line_info),
      bindings_(function.types.size()),
      location_(metadata.attachment_of(located_)) {}

Operand Kernel::in(ir::Value value) {
  const auto [whole, element] = bindings_[value.id];
  return element < 0 ? whole : compute(type(value), "extractelement #, i32 #", whole, element);
}

Operands Kernel::in(Values values) {
  Operands operands;
  operands.reserve(values.size());
  for (const ir::Value value : values) operands.push_back(in(value));
  return operands;
}

Operand Kernel::joined(Values values) {
  if (values.size() == 1) return in(values.front());
  const Type type = vector_of(scalar(values.front()), values.size());
  Operand vector = bindings_[values.front().id].whole;
  bool is_whole = vector.type == type;
  for (int i = 0; i < std::ssize(values); ++i) {
    const Binding& binding = bindings_[values[i].id];
    is_whole = is_whole && binding.whole == vector && binding.element == i;
  }
  if (is_whole) return vector;

  vector = compute(type, "insertelement # poison, #, i32 0", type, in(values.front()));
  for (size_t i = 1; i < values.size(); ++i) {
    vector = compute(type, "insertelement #, #, i32 #", vector, in(values[i]), i);
  }
  return vector;
}

std::pair<Operand, int> Kernel::word_of_byte(ir::Value value) {
  const auto [whole, element] = bindings_[value.id];
  if (whole.type == "<4 x i8>") return {cast("bitcast", whole, "i32"), element};
  if (whole.type == "<2 x i8>")
    return {cast("zext", cast("bitcast", whole, "i16"), "i32"), element};
  return {cast("zext", in(value), "i32"), 0};
}

void Kernel::bind(Values values, const Operands& operands) {
  for (size_t i = 0; i < values.size(); ++i) bind(values[i], operands[i]);
}

void Kernel::bind_elements(Values values, Operand vector) {
  if (values.size() == 1) return bind(values.front(), vector);
  for (int i = 0; i < std::ssize(values); ++i) bindings_[values[i].id] = {vector, i};
}

Operand Kernel::cast(std::string_view instruction, Operand operand, Type to) {
  return operand.type == to ? operand : compute(to, "# # to #", instruction, operand, to);
}

Operand Kernel::select(Operand condition, Operand a, Operand b) {
  return compute(a.type, "select #, #, #", condition, a, b);
}

Operand Kernel::call(Type result, std::string_view name, const Operands& arguments,
                     std::string_view attachments) {
  if (!functions_.contains(name)) {
    Text types;
    for (const Operand& argument : arguments) types.add(types.empty() ? "#" : ", #", argument.type);
    Text declaration;
    declaration.add("declare # @#(#)\n", result, name, types.view());
    functions_.emplace(name, declaration.take());
  }
  Text list;
  for (const Operand& argument : arguments) list.add(list.empty() ? "#" : ", #", argument);
  if (result != "void")
    return compute(result, "call # @#(#)#", result, name, list.view(), attachments);
  line("call void @#(#)#", name, list.view(), attachments);
  return {};
}

Operand Kernel::string(const std::string& bytes) {
  const size_t number = strings_.try_emplace(bytes, strings_.size()).first->second;
  return compute("ptr", "addrspacecast ptr addrspace(4) @despina.text.# to ptr", number);
}

Operand Kernel::zeros() {
  has_zeros_ = true;
  return compute(kGlobalPointer, "bitcast # @despina.zeros to #", kGlobalPointer, kGlobalPointer);
}

void Kernel::start(int block) {
  body.add("b#:\n", block);
  block_ = block;
}

void Kernel::branch(Operand condition, int if_true, int if_false) {
  line("br #, label %b#, label %b#", condition, if_true, if_false);
}

void Kernel::when(Operand condition, const std::function<void()>& write) {
  const int inside = new_block();
  const int end = new_block();
  branch(condition, inside, end);
  start(inside);
  write();
  jump(end);
  start(end);
}

void Kernel::locate(ir::Location location) {
  if (location == located_ || location == ir::Location::Unknown) return;
  located_ = location;
  location_ = metadata.attachment_of(location);
}

std::string Kernel::declarations() const {
  Text text;
  if (has_zeros_) {
    text.add(
        "@despina.zeros = private addrspace(1) constant [16 x i8] zeroinitializer, align 16\n");
  }
  for (const auto& [bytes, number] : strings_) {
    text.add("@despina.text.# = private addrspace(4) constant [# x i8] c\"#\\00\"\n", number,
             bytes.size() + 1, escaped(bytes));
  }
  for (const auto& [name, declaration] : functions_) text.add("#", declaration);
  return text.take();
}

}  // namespace despina::emit::gcn
