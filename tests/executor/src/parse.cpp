#include <bit>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "decode.h"
#include "tokens.h"

namespace executor {
namespace {

bool is_number(std::string_view token) {
  return !token.empty() && token[0] >= '0' && token[0] <= '9';
}

/// The bits of a literal. One with a decimal point has those of an f32 or an f64.
uint64_t literal(std::string_view token, bool is_negative = false, bool is_f32 = false) {
  if (!is_number(token)) fail("expected a number, not '", token, "'");
  const std::string text(token);
  const int letter = text.size() > 2 && text[0] == '0' ? std::tolower(text[1]) : 0;
  if (letter == 'f' || letter == 'd') {
    const uint64_t sign = letter == 'f' ? kF32.sign() : kF64.sign();
    return std::strtoull(&text[2], nullptr, 16) ^ (is_negative ? sign : 0);
  }
  if (text.find('.') != std::string::npos) {
    const double value = std::strtod(text.c_str(), nullptr);
    return type(is_f32 ? "f32" : "f64").bits_of(is_negative ? -value : value);
  }
  const uint64_t value =
      letter == 'b' ? std::strtoull(&text[2], nullptr, 2) : std::strtoull(text.c_str(), nullptr, 0);
  return is_negative ? -value : value;
}

struct Variable {
  std::string_view name;
  uint32_t element_bytes = 0;
  uint32_t bytes = 0;  ///< Zero for an array of no stated length.
  uint32_t alignment = 1;
};

struct Scope {
  struct Range {
    Operand first;
    uint32_t count;
    uint32_t words;
  };

  int parent = -1;
  std::unordered_map<std::string_view, Operand> names = {};
  /// Such as `%r<9>`.
  std::unordered_map<std::string_view, Range> ranges = {};
  std::unordered_map<std::string_view, std::vector<uint32_t>> labels = {};
};

/// A label may be used before it is placed.
struct Reference {
  int scope;
  std::string_view name;
  int line;
};

class Parser {
 public:
  explicit Parser(Module& module) : module_(module), tokens_(module.text), scopes_(1) {}

  void parse() {
    module_.clock = module_.registers++;
    try {
      while (!tokens_.peek().empty()) directive();
    } catch (const Fault& fault) {
      fail("line ", tokens_.line(), " of the PTX: ", fault.what());
    }
    for (const Reference& label : references_) module_.labels.push_back(places_of(label));
  }

 private:
  uint32_t number() { return static_cast<uint32_t>(literal(tokens_.take())); }

  Operand constant(uint64_t bits) {
    const auto [entry, is_new] = constants_.try_emplace(bits, module_.constants.size());
    if (is_new) module_.constants.emplace_back().fill(bits);
    return {.kind = Operand::Kind::Constant, .index = entry->second};
  }

  Operand preset(Preset::Kind kind, std::string_view name, uint32_t offset = 0) {
    Operand made{.kind = Operand::Kind::Register, .index = module_.registers++};
    module_.presets.push_back({kind, made.index, name, offset});
    return made;
  }

  void open_scope() {
    scopes_.push_back({.parent = scope_});
    scope_ = static_cast<int>(scopes_.size()) - 1;
  }

  void directive() {
    const std::string_view word = tokens_.peek();
    if (word == ".version" || word == ".address_size") return tokens_.skip_line();
    tokens_.take();
    if (word == ".target") {
      module_.target = tokens_.peek();
      return tokens_.skip_line();
    }
    if (word == ".visible" || word == ".extern" || word == ".weak") return;
    if (word == ".entry" || word == ".func") return function(word == ".entry");
    if (word == ".section") return tokens_.skip_past("}");
    if (word == ".pragma") return tokens_.skip_past(";");
    if (word == ".file") {
      const auto index = static_cast<int>(number());
      module_.files[index] = tokens_.peek().substr(1, tokens_.peek().size() - 2);
      return tokens_.skip_line();
    }
    declaration(word);
  }

  Variable variable() {
    Variable found;
    uint32_t count = 1;
    while (tokens_.peek().starts_with('.')) {
      const std::string_view word = tokens_.take().substr(1);
      if (word == "align") {
        found.alignment = number();
      } else if (word == "ptr") {
        // What follows describes the memory that it points to.
        while (tokens_.peek().starts_with('.') || is_number(tokens_.peek())) tokens_.take();
      } else if (const auto element = type_named(word)) {
        found.element_bytes = element->bytes();
      } else {
        fail("unknown attribute '", word, "'");
      }
    }
    found.name = tokens_.take();
    while (tokens_.accept("[")) {
      count *= tokens_.peek() == "]" ? 0 : number();
      tokens_.expect("]");
    }
    found.bytes = found.element_bytes * count;
    found.alignment = std::max(found.alignment, found.element_bytes);
    return found;
  }

  static Parameter place(const Variable& made, uint32_t& used) {
    const uint32_t offset = aligned(used, made.alignment);
    used = offset + made.bytes;
    return {offset, made.bytes};
  }

  Operand global(const Variable& made) {
    std::vector<uint8_t> bytes;
    if (tokens_.accept("=")) {
      const bool is_list = tokens_.accept("{");
      do {
        const bool is_negative = tokens_.accept("-");
        const uint64_t value = literal(tokens_.take(), is_negative, made.element_bytes == 4);
        for (uint32_t i = 0; i < made.element_bytes; ++i) bytes.push_back(value >> 8 * i);
      } while (tokens_.accept(","));
      if (is_list) tokens_.expect("}");
    }
    bytes.resize(std::max<size_t>({bytes.size(), made.bytes, 1}));
    auto& words = module_.globals.emplace_back((bytes.size() + made.alignment + 7) / 8);
    const auto first = reinterpret_cast<uintptr_t>(words.data());
    const uintptr_t address = (first + made.alignment - 1) / made.alignment * made.alignment;
    std::memcpy(reinterpret_cast<void*>(address), bytes.data(), bytes.size());
    return constant(address);
  }

  Operand storage_for(std::string_view space, const Variable& made) {
    if (space == ".global" || space == ".const") return global(made);
    if (space == ".local" || space == ".param") {
      return constant(place(made, module_.local_bytes).offset);
    }
    if (space != ".shared") fail("unknown directive '", space, "'");
    if (made.bytes != 0) {
      return preset(Preset::Kind::Shared, made.name,
                    place(made, module_.static_shared_bytes).offset);
    }
    module_.dynamic_shared_alignment = std::max(module_.dynamic_shared_alignment, made.alignment);
    return preset(Preset::Kind::DynamicShared, made.name);
  }

  void declaration(std::string_view space) {
    const Variable made = variable();
    scopes_[scope_].names[made.name] = storage_for(space, made);
    tokens_.expect(";");
  }

  /// One of 128 bits is kept as two that follow each other.
  void registers() {
    const std::string_view kind = tokens_.take();
    const uint32_t words = kind == ".b128" ? 2 : 1;
    if (!kind.starts_with('.') || (words == 1 && !type_named(kind.substr(1)))) {
      fail("unknown type '", kind, "'");
    }
    do {
      const std::string_view name = tokens_.take();
      const Operand first{.kind = Operand::Kind::Register,
                          .is_predicate = kind == ".pred",
                          .index = module_.registers};
      uint32_t count = 1;
      if (tokens_.accept("<")) {
        count = number();
        scopes_[scope_].ranges[name] = {first, count, words};
        tokens_.expect(">");
      } else {
        scopes_[scope_].names[name] = first;
      }
      module_.registers += count * words;
    } while (tokens_.accept(","));
    tokens_.expect(";");
  }

  std::vector<Parameter> parameters(Function& owner, bool is_entry) {
    std::vector<Parameter> found;
    if (!tokens_.accept("(")) return found;
    while (!tokens_.accept(")")) {
      if (!found.empty()) tokens_.expect(",");
      tokens_.expect(".param");
      const Variable made = variable();
      found.push_back(place(made, is_entry ? owner.parameter_bytes : module_.local_bytes));
      const uint32_t offset = found.back().offset;
      scopes_[scope_].names[made.name] =
          is_entry ? preset(Preset::Kind::Parameter, made.name, offset) : constant(offset);
    }
    return found;
  }

  void tuning_directive(Function& made) {
    const std::string_view word = tokens_.take();
    if (word == ".pragma") return tokens_.skip_past(";");
    if (word == ".noreturn" || word == ".explicitcluster") return;
    Extent sizes = {number(), 1, 1};
    for (size_t axis = 1; axis < sizes.size() && tokens_.accept(","); ++axis)
      sizes[axis] = number();
    const uint32_t count = sizes[0] * sizes[1] * sizes[2];
    if (word == ".reqntid") {
      made.required_threads = count;
    } else if (word == ".maxntid") {
      made.most_threads = count;
    } else if (word == ".maxnreg") {
      made.most_registers = count;
    } else if (word == ".reqnctapercluster") {
      made.cluster = sizes;
    } else if (word != ".minnctapersm" && word != ".maxclusterrank") {
      fail("unknown directive '", word, "'");
    }
  }

  void function(bool is_entry) {
    open_scope();
    Function made;
    made.results = parameters(made, is_entry);
    made.name = tokens_.take();
    made.parameters = parameters(made, is_entry);
    while (tokens_.peek().starts_with('.')) tuning_directive(made);
    made.is_defined = !tokens_.accept(";");
    made.start = static_cast<uint32_t>(module_.instructions.size());
    made.return_register = module_.registers++;

    const Operand fresh{.kind = Operand::Kind::Function,
                        .index = static_cast<uint32_t>(module_.functions.size())};
    const auto [entry, is_new] = scopes_[0].names.try_emplace(made.name, fresh);
    if (is_new) module_.functions.emplace_back();
    // A return names the function that it leaves, unless that ends the thread.
    returning_ = is_entry ? Operand{} : entry->second;
    const uint32_t index = entry->second.index;
    module_.functions.at(index) = made;
    if (made.is_defined) {
      block();
      add_instruction("ret", {});
      module_.functions[index].end = static_cast<uint32_t>(module_.instructions.size());
    }
    scope_ = 0;
  }

  void block() {
    tokens_.expect("{");
    open_scope();
    while (!tokens_.accept("}")) statement();
    scope_ = scopes_[scope_].parent;
  }

  void statement() {
    const std::string_view word = tokens_.peek();
    if (word.empty()) fail("the text ends within a function");
    if (word == "{") return block();
    if (word == ".pragma") return tokens_.skip_past(";");
    if (word == ".loc") return location();
    tokens_.take();
    if (word == ";") return;
    if (word == ".reg") return registers();
    if (word.starts_with('.')) return declaration(word);
    if (tokens_.accept(":")) return label(word);
    if (word != "@") return instruction(word, {});
    Operand guard = term(false);
    if (!guard.is_predicate) fail("a guard is not a predicate");
    instruction(tokens_.take(), std::move(guard));
  }

  void location() {
    tokens_.take();
    source_file_ = static_cast<int>(number());
    source_line_ = static_cast<int>(number());
    tokens_.skip_line();
  }

  void label(std::string_view name) {
    if (!tokens_.accept(".branchtargets")) {
      scopes_[scope_].labels[name] = {static_cast<uint32_t>(module_.instructions.size())};
      return;
    }
    std::vector<Reference>& targets = tables_[name];
    do {
      targets.push_back({scope_, tokens_.take(), tokens_.line()});
    } while (tokens_.accept(","));
    tokens_.expect(";");
  }

  std::vector<uint32_t> places_of(const Reference& label) const {
    for (int scope = label.scope; scope >= 0; scope = scopes_[scope].parent) {
      const auto found = scopes_[scope].labels.find(label.name);
      if (found != scopes_[scope].labels.end()) return found->second;
    }
    const auto table = tables_.find(label.name);
    if (table == tables_.end())
      fail("line ", label.line, " of the PTX: unknown '", label.name, "'");
    std::vector<uint32_t> places;
    for (const Reference& target : table->second) places.push_back(places_of(target)[0]);
    return places;
  }

  void instruction(std::string_view mnemonic, Operand guard) {
    std::vector<Operand> operands;
    while (tokens_.peek() != ";") {
      if (!operands.empty()) tokens_.expect(",");
      operands.push_back(operand(mnemonic.ends_with(".f32")));
    }
    add_instruction(mnemonic, std::move(operands), std::move(guard));
    tokens_.take();
  }

  void add_instruction(std::string_view mnemonic, std::vector<Operand> operands,
                       Operand guard = {}) {
    const auto [entry, is_new] = module_.behaviours.try_emplace(mnemonic);
    if (is_new) entry->second = decode(mnemonic);
    if (mnemonic == "ret" || mnemonic == "ret.uni") operands = {returning_};
    if (operands.size() < entry->second.least_operands) fail("'", mnemonic, "' lacks an operand");
    module_.has_bulk_copies |= mnemonic.find(".async.bulk.") != std::string_view::npos;
    module_.instructions.push_back({&entry->second, std::move(guard), std::move(operands), mnemonic,
                                    tokens_.line(), source_file_, source_line_});
  }

  Operand list(Operand::Kind kind, std::string_view closing, bool is_f32) {
    Operand made{.kind = kind};
    while (!tokens_.accept(closing)) {
      if (!made.items.empty()) tokens_.expect(",");
      made.items.push_back(operand(is_f32));
    }
    return made;
  }

  Operand operand(bool is_f32) {
    if (tokens_.accept("{")) return list(Operand::Kind::List, "}", is_f32);
    if (tokens_.accept("(")) return list(Operand::Kind::List, ")", is_f32);
    if (tokens_.accept("[")) return list(Operand::Kind::Address, "]", false);
    Operand first = term(is_f32);
    if (tokens_.accept("|")) return {.kind = Operand::Kind::List, .items = {first, term(false)}};
    while (tokens_.peek() == "+" || tokens_.peek() == "-") {
      tokens_.accept("+");
      const bool is_negative = tokens_.accept("-");
      first.offset += static_cast<int64_t>(literal(tokens_.take(), is_negative));
    }
    return first;
  }

  Operand term(bool is_f32) {
    const bool is_negated = tokens_.accept("!");
    const bool is_negative = tokens_.accept("-");
    const std::string_view word = tokens_.take();
    Operand made =
        is_negative || is_number(word) ? constant(literal(word, is_negative, is_f32)) : named(word);
    made.is_negated = is_negated;
    return made;
  }

  Operand named(std::string_view name) {
    if (name == "_") return {};
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (int at = scope_; at >= 0; at = scopes_[at].parent) {
      const Scope& scope = scopes_[at];
      if (const auto found = scope.names.find(name); found != scope.names.end())
        return found->second;
      const auto range = scope.ranges.find(stem);
      if (stem == name || range == scope.ranges.end()) continue;
      const auto index = static_cast<uint32_t>(literal(name.substr(stem.size())));
      if (index >= range->second.count) continue;
      Operand found = range->second.first;
      found.index += index * range->second.words;
      return found;
    }
    if (name == "%clock" || name == "%clock64" || name == "%globaltimer") {
      return {.kind = Operand::Kind::Register, .index = module_.clock};
    }
    if (name.starts_with('%')) return scopes_[0].names[name] = preset(Preset::Kind::Special, name);
    references_.push_back({scope_, name, tokens_.line()});
    return {.kind = Operand::Kind::Label, .index = static_cast<uint32_t>(references_.size() - 1)};
  }

  Module& module_;
  Tokens tokens_;
  std::vector<Scope> scopes_;
  int scope_ = 0;
  std::unordered_map<uint64_t, uint32_t> constants_;
  std::vector<Reference> references_;
  std::map<std::string_view, std::vector<Reference>> tables_;
  Operand returning_;
  int source_file_ = 0;
  int source_line_ = 0;
};

}  // namespace

std::string Module::describe(uint32_t instruction) const {
  const Instruction& at = instructions[instruction];
  std::string text = concat("'", at.mnemonic, "' at line ", at.line, " of the PTX");
  const auto file = files.find(at.source_file);
  if (file != files.end()) text += concat(" (", file->second, ":", at.source_line, ")");
  return text;
}

std::unique_ptr<Module> parse(std::string text) {
  auto module = std::make_unique<Module>();
  module->text = std::move(text);
  Parser(*module).parse();
  return module;
}

}  // namespace executor
