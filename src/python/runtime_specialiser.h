#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "python/runtime_arguments.h"

// This runs for each argument of each launch, so it is all here for the dispatcher to inline.

namespace despina::python {

/// Launches with equal keys can share a kernel.
using Key = std::vector<uint64_t>;

/// How one parameter's arguments are specialised.
struct Rule {
  bool is_constexpr = false;
  bool specialise = true;
  bool align = true;
  bool is_option = false;  ///< Given by keyword, it sets the launch option of its name too.
  nb::handle annotation;   ///< A lasting name, or null.
  ScalarType annotated;
};

/// Builds the key and the words of one launch. Given a list, its methods also append to it what
/// they found: (type, facts), or for a tuple a list of those.
class Specialiser {
 public:
  Specialiser(size_t parameters, nb::handle constant_ids)
      : arguments(parameters), constant_ids_(constant_ids) {
    key.reserve(2 * parameters + 12);
  }

  void add(nb::handle value, const Rule& rule, nb::list* found) {
    const KnownType type = type_of(value);
    if (rule.is_constexpr || type.kind == Kind::None || type.kind == Kind::Constexpr ||
        type.kind == Kind::Function) {
      add_constant(value);
      note({names().constant}, found);
    } else if (type.kind == Kind::Tuple) {
      add_tuple(value, type, found);
    } else {
      Specialised result = rule.annotation.is_valid() ? add_annotated(value, type.kind, rule)
                                                      : add_plain(value, type.kind, rule);
      if (!rule.specialise || !rule.align) result.facts = 0;
      // Objects are aligned, so the facts have room below the name's address.
      key.push_back(reinterpret_cast<uintptr_t>(result.type.ptr()) | result.facts);
      note(result, found);
    }
  }

  /// Values that compare equal in Python but compile differently, as 1, 1.0 and True do, or 0.0
  /// and -0.0, get different keys.
  void add_constant(nb::handle value) {
    const KnownType type = type_of(value);
    int overflow = 1;
    uint64_t payload = 0;
    if (type.kind == Kind::Integer || type.kind == Kind::Bool) {
      payload = static_cast<uint64_t>(PyLong_AsLongLongAndOverflow(value.ptr(), &overflow));
    }
    if (overflow == 0 || type.kind == Kind::None) {
      add_tagged(Tag::Number, type, payload);
    } else if (type.kind == Kind::Float) {
      add_tagged(Tag::Number, type, std::bit_cast<uint64_t>(PyFloat_AsDouble(value.ptr())));
    } else if (type.kind == Kind::Constexpr) {
      add_tagged(Tag::Wrapped, type, 0);
      add_constant(value.attr("value"));
    } else if (type.kind == Kind::Tuple || type.kind == Kind::List) {
      add_tagged(Tag::Sequence, type, nb::len(value));
      const Nesting nesting(*this);
      for (const nb::handle item : value) add_constant(item);
    } else {
      add_tagged(Tag::Object, type, id_of(value));
    }
  }

  Key key;
  Arguments arguments;

 private:
  enum class Tag : uint8_t { Number = 1, Wrapped, Sequence, Object, Tuple };

  struct Names {
    nb::handle constant = lasting_name("constexpr");
    nb::handle boolean = lasting_name("u1");
    nb::handle i32 = lasting_name("i32");
    nb::handle i64 = lasting_name("i64");
    nb::handle u64 = lasting_name("u64");
    nb::handle f32 = lasting_name("fp32");
  };

  /// Keeps a list that contains itself from overflowing the stack.
  struct Nesting {
    explicit Nesting(Specialiser& owner) : depth(++owner.depth_) {
      if (depth > 100) raise_error(PyExc_ValueError, "it is nested more than 100 deep");
    }
    ~Nesting() { --depth; }
    int& depth;
  };

  static const Names& names() {
    static const Names table;
    return table;
  }

  static void note(Specialised result, nb::list* found) {
    if (found != nullptr) found->append(nb::make_tuple(result.type, result.facts));
  }

  /// No address has the top bit set.
  void add_tagged(Tag tag, KnownType type, uint64_t payload) {
    key.push_back(uint64_t{1} << 63 | static_cast<uint64_t>(tag) << 32 | type.id);
    key.push_back(payload);
  }

  uint64_t id_of(nb::handle value) const {
    // The table may be emptied while keys made from it live on, so no number is used twice.
    static uint64_t count = 0;
    PyObject* known = PyDict_GetItemWithError(constant_ids_.ptr(), value.ptr());
    if (known != nullptr) return nb::cast<uint64_t>(nb::handle(known));
    if (PyErr_Occurred() == nullptr) {
      const uint64_t id = ++count;
      if (PyDict_SetItem(constant_ids_.ptr(), value.ptr(), nb::int_(id).ptr()) == 0) return id;
    }
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
    PyErr_Clear();
    raise_error(PyExc_TypeError, std::string("a constexpr must be hashable, and a ") +
                                     nb::inst_name(value).c_str() + " is not");
  }

  void add_tuple(nb::handle tuple, KnownType type, nb::list* found) {
    add_tagged(Tag::Tuple, type, nb::len(tuple));
    const Nesting nesting(*this);
    std::optional<nb::list> items;
    if (found != nullptr) found->append(items.emplace());
    for (const nb::handle item : tuple) add(item, Rule{}, items ? &*items : nullptr);
  }

  Specialised add_scalar(nb::handle value, ScalarType type, nb::handle name) {
    const uint64_t bits = type.bits_of(value);
    if (type.scalar == ir::Scalar::Ptr) {
      arguments.add_address(bits);
    } else {
      arguments.add_word(bits);
    }
    return {name, type.facts_of(bits)};
  }

  Specialised add_annotated(nb::handle value, Kind kind, const Rule& rule) {
    if (rule.annotated.scalar == ir::Scalar::Ptr && kind != Kind::Integer) {
      return {rule.annotation, arguments.add_array(value, kind).facts};
    }
    return add_scalar(value, rule.annotated, rule.annotation);
  }

  Specialised add_plain(nb::handle value, Kind kind, const Rule& rule) {
    switch (kind) {
      case Kind::Integer: return add_integer(value, rule);
      case Kind::Bool: return add_scalar(value, {ir::Scalar::I1}, names().boolean);
      case Kind::Float: return add_scalar(value, {ir::Scalar::F32}, names().f32);
      case Kind::Descriptor: return arguments.add_descriptor(value);
      default: return arguments.add_array(value, kind);
    }
  }

  Specialised add_integer(nb::handle value, const Rule& rule) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow > 0) return add_scalar(value, {ir::Scalar::I64, false}, names().u64);
    if (overflow < 0 || number != static_cast<int32_t>(number)) {
      return add_scalar(value, {ir::Scalar::I64}, names().i64);
    }
    if (number == 1 && rule.specialise) return {names().constant};
    const auto bits = static_cast<uint32_t>(number);
    arguments.add_word(bits);
    return {names().i32, ScalarType{}.facts_of(bits)};
  }

  nb::handle constant_ids_;
  int depth_ = 0;
};

}  // namespace despina::python
