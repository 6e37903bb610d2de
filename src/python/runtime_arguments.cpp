#include "python/runtime_arguments.h"

#include <array>
#include <bit>
#include <unordered_map>

#include "ir/evaluate.h"
#include "python/runtime_dlpack.h"

namespace despina::python {
namespace {

using ir::Scalar;

constexpr int kTorchFramework = 2;

struct Array {
  uint64_t address = 0;
  nb::handle type;
  int device = backend::kHost;
  bool read_only = false;
  int framework = 0;
  compile::Extent extent;
  int64_t element_bytes = 0;
};

nb::object call_method(nb::handle object, nb::handle name) {
  return checked(PyObject_CallMethodObjArgs(object.ptr(), name.ptr(), nullptr));
}

nb::handle pointer_type(nb::handle array) {
  static const nb::handle dtype = lasting_name("dtype");
  static const nb::handle types = helper("pointer_types");
  const nb::object element = checked(PyObject_GetAttr(array.ptr(), dtype.ptr()));
  // The table keeps its names alive.
  return checked(PyObject_GetItem(types.ptr(), element.ptr())).ptr();
}

Array read_any_array(nb::handle array) {
  static const nb::handle describe = helper("describe");
  const nb::object fields = describe(array);
  return {.address = nb::cast<uint64_t>(fields[0]),
          .type = lasting_name(fields[1]),
          .device = nb::cast<int>(fields[2]),
          .read_only = nb::cast<bool>(fields[3]),
          .framework = nb::cast<int>(fields[4]),
          .extent = {{nb::cast<uintptr_t>(fields[5]), nb::cast<uintptr_t>(fields[6])},
                     nb::cast<uint64_t>(fields[7])}};
}

/// A third of the cost of asking Python for the address, the type and the device.
Array read_plain_torch_tensor(nb::handle tensor) {
  static const dlpack::Describe describe = dlpack::describer_of(tensor.type());
  static std::unordered_map<uint32_t, nb::handle> types;
  dlpack::Tensor found{};
  if (describe != nullptr && describe(tensor.ptr(), &found) != 0) {
    PyErr_Clear();
    return read_any_array(tensor);
  }
  const bool on_host = found.device_type == dlpack::DeviceType::Cpu;
  if (found.data == 0 || !(on_host || found.device_type == dlpack::DeviceType::Cuda)) {
    return read_any_array(tensor);
  }
  const int64_t size = dlpack::element_bytes(found);
  nb::handle& known = types[found.element];
  // PyTorch describes its types of fewer than 8 bits as it does int8 and uint8.
  const nb::handle type = known.is_valid() ? known : pointer_type(tensor);
  if (size > 1) known = type;
  const uint64_t address = found.data + found.byte_offset;
  return {.address = address,
          .type = type,
          .device = on_host ? backend::kHost : found.device_id,
          .framework = kTorchFramework,
          .extent = compile::extent_of(address, {found.shape, static_cast<size_t>(found.rank)},
                                       found.strides, size, size),
          .element_bytes = size};
}

Array read_numpy_array(nb::handle array) {
  const nb::handle type = pointer_type(array);
  Py_buffer view;
  // Asking for no format lets the types of ml_dtypes through.
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const auto address = reinterpret_cast<uintptr_t>(view.buf);
  const Array result{
      .address = address,
      .type = type,
      .read_only = view.readonly != 0,
      .extent = compile::extent_of(address, {view.shape, static_cast<size_t>(view.ndim)},
                                   view.strides, 1, view.itemsize),
      .element_bytes = view.itemsize};
  const auto item_size = static_cast<uint64_t>(view.itemsize);
  PyBuffer_Release(&view);
  if (result.address % item_size != 0) {
    raise_error(PyExc_ValueError, "its elements are not aligned to their size; pass a copy");
  }
  return result;
}

Array read_array(nb::handle array, Kind kind) {
  switch (kind) {
    case Kind::PlainTorch: return read_plain_torch_tensor(array);
    case Kind::NumPy: return read_numpy_array(array);
    default: return read_any_array(array);
  }
}

uint64_t integer_bits(nb::handle value, int width, bool is_signed) {
  const nb::object number = checked(PyNumber_Index(value.ptr()));
  int overflow = 0;
  const int64_t narrow = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow == 0) {
    const int64_t rest = narrow >> (width - 1);
    const bool fits = rest == 0 || rest == -1 || (rest == 1 && !is_signed);
    if (fits) return static_cast<uint64_t>(narrow) & (~uint64_t{0} >> (64 - width));
  } else if (overflow > 0 && width == 64 && !is_signed) {
    const uint64_t wide = PyLong_AsUnsignedLongLong(number.ptr());
    if (PyErr_Occurred() == nullptr) return wide;
    PyErr_Clear();
  }
  raise_error(PyExc_OverflowError, std::string(nb::repr(number).c_str()) + " does not fit in " +
                                       (is_signed ? "int" : "uint") + std::to_string(width));
}

}  // namespace

KnownType type_of(nb::handle value) {
  PyTypeObject* type = Py_TYPE(value.ptr());
  if (type == &PyLong_Type) return {Kind::Integer, 0};
  static std::unordered_map<PyTypeObject*, KnownType> known;
  if (const auto found = known.find(type); found != known.end()) return found->second;
  static const nb::handle kind_of = helper("kind_of");
  const auto kind = static_cast<Kind>(nb::cast<int>(kind_of(value.type())));
  // Another type may come to have its address. The reference to it lives until it is called back.
  const auto forget = [type](nb::handle reference) {
    known.erase(type);
    reference.dec_ref();
  };
  nb::weakref(value.type(), nb::cpp_function(forget)).release();
  static uint32_t count = 0;
  return known.try_emplace(type, KnownType{kind, ++count}).first->second;
}

ScalarType ScalarType::named(std::string_view name) {
  if (name.starts_with('*')) return {Scalar::Ptr, false};
  constexpr std::array<std::pair<std::string_view, Scalar>, 8> kFloats = {{
      {"fp32", Scalar::F32},
      {"fp64", Scalar::F64},
      {"fp16", Scalar::F16},
      {"bf16", Scalar::BF16},
      {"fp8e4nv", Scalar::F8E4},
      {"fp8e5", Scalar::F8E5},
      {"fp8e4b8", Scalar::F8E4B8},
      {"fp8e5b16", Scalar::F8E5B16},
  }};
  for (const auto& [known, scalar] : kFloats) {
    if (name == known) return {scalar};
  }
  for (const int width : {1, 8, 16, 32, 64}) {
    const std::string digits = std::to_string(width);
    if (name == "i" + digits) return {ir::integer_of_width(width), true};
    if (name == "u" + digits) return {ir::integer_of_width(width), false};
  }
  raise_error(PyExc_TypeError, "no scalar argument can have the type " + std::string(name));
}

uint64_t ScalarType::bits_of(nb::handle value) const {
  if (scalar == Scalar::I1) {
    const int truth = PyObject_IsTrue(value.ptr());
    if (truth < 0) throw nb::python_error();
    return static_cast<uint64_t>(truth);
  }
  if (!ir::is_float(scalar)) return integer_bits(value, ir::bit_width(scalar), is_signed);
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  if (scalar == Scalar::F32) return std::bit_cast<uint32_t>(static_cast<float>(number));
  return ir::float_bits(number, scalar);
}

uint8_t ScalarType::facts_of(uint64_t bits) const {
  if (scalar == Scalar::Ptr) return facts_of_address(bits);
  if (scalar == Scalar::I1 || ir::is_float(scalar)) return 0;
  const bool sign = (bits >> (ir::bit_width(scalar) - 1)) != 0;
  return facts_of_address(bits) | (sign ? 0 : kNonNegative);
}

compile::Extent ArrayArgument::whole_extent() const {
  static const nb::handle storage_offset = lasting_name("storage_offset");
  static const nb::handle storage_of = helper("storage_of");
  compile::Extent whole = extent;
  if (element_bytes == 0) return whole;
  if (type_of(array).kind == Kind::PlainTorch) {
    whole.reach.begin -= nb::cast<int64_t>(call_method(array, storage_offset)) * element_bytes;
  } else {
    whole.reach.begin = nb::cast<uintptr_t>(storage_of(array)[0]);
  }
  return whole;
}

Arguments::Arguments(size_t expected) {
  words.reserve(expected);
  arrays.reserve(expected);
}

Specialised Arguments::add_array(nb::handle array, Kind kind) {
  const Array read = read_array(array, kind);
  arrays.push_back({.array = nb::borrow(array),
                    .word = static_cast<uint32_t>(words.size()),
                    .parameter = parameter_,
                    .device = read.device,
                    .read_only = read.read_only,
                    .extent = read.extent,
                    .element_bytes = read.element_bytes});
  words.push_back(read.address);
  framework = std::max(framework, read.framework);
  return {read.type, facts_of_address(read.address)};
}

Specialised Arguments::add_descriptor(nb::handle descriptor) {
  static const nb::handle flatten = helper("flatten_descriptor");
  const nb::object fields = flatten(descriptor);
  const nb::object base = fields[0];
  if (add_array(base, type_of(base).kind).facts == 0) {
    raise_error(PyExc_ValueError, "a descriptor's base must be aligned to 16 bytes");
  }
  for (const nb::handle extent : fields[1]) add_word(integer_bits(extent, 32, true));
  for (const nb::handle stride : fields[2]) add_word(integer_bits(stride, 64, true));
  return {lasting_name(fields[3]), nb::cast<uint8_t>(fields[4])};
}

int Arguments::device(nb::handle names) const {
  int found = kAnywhere;
  int of_empty = kAnywhere;
  bool mixed = false;
  for (const ArrayArgument& argument : arrays) {
    if (words[argument.word] == 0 || argument.device == kUnbacked) {
      of_empty = std::max(of_empty, argument.device);
    } else {
      mixed = mixed || (found != kAnywhere && found != argument.device);
      found = argument.device;
    }
  }
  if (!mixed) return found != kAnywhere ? found : of_empty;
  nb::list places;
  for (const ArrayArgument& argument : arrays) {
    if (words[argument.word] == 0 || argument.device == kUnbacked) continue;
    places.append(nb::make_tuple(names[argument.parameter], argument.device, words[argument.word]));
  }
  static const nb::handle common_device = helper("common_device");
  return nb::cast<int>(common_device(places));
}

Grid read_grid(nb::handle grid) {
  const auto refuse = [&](PyObject* type, const char* rule) {
    PyErr_Clear();
    raise_error(type, std::string(rule) + ", not " + nb::repr(grid).c_str());
  };
  constexpr const char* kForm = "a grid is a tuple of one to three integers, such as (n,)";
  const nb::object sizes = nb::steal(PySequence_Tuple(grid.ptr()));
  if (!sizes.is_valid()) refuse(PyExc_TypeError, kForm);
  const Py_ssize_t rank = PyTuple_Size(sizes.ptr());
  if (rank < 1) refuse(PyExc_ValueError, kForm);
  Grid result{1, 1, 1};
  for (Py_ssize_t axis = 0; axis < rank; ++axis) {
    const Py_ssize_t size = PyNumber_AsSsize_t(PyTuple_GetItem(sizes.ptr(), axis), nullptr);
    if (size == -1 && PyErr_Occurred() != nullptr) refuse(PyExc_TypeError, kForm);
    if (size < 0 || size > INT32_MAX) {
      refuse(PyExc_ValueError, "a grid's sizes run from 0 to 2147483647");
    }
    if (axis < 3) {
      result[static_cast<size_t>(axis)] = static_cast<int32_t>(size);
    } else if (size != 1) {
      refuse(PyExc_ValueError, "a grid has three axes, so any further size must be 1");
    }
  }
  return result;
}

nb::handle helper(const char* name) {
  // Statics are initialised with this, and must not give up the GIL meanwhile: so no import.
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "despina.runtime.arguments");
  ensure(module != nullptr, "despina.runtime.arguments has not been imported");
  return checked(PyObject_GetAttrString(module, name)).release();
}

nb::handle lasting_name(nb::handle name) {
  PyObject* interned = name.inc_ref().ptr();
  PyUnicode_InternInPlace(&interned);
  const nb::object owner = nb::steal(interned);
  static const nb::handle names = nb::set().release();
  if (PySet_Add(names.ptr(), interned) != 0) throw nb::python_error();
  return interned;
}

nb::handle lasting_name(const char* name) {
  return lasting_name(nb::str(name));
}

void raise_error(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

void blame(nb::python_error& error, nb::handle kernel, nb::handle parameter) {
  for (PyObject* type : {PyExc_TypeError, PyExc_ValueError, PyExc_OverflowError}) {
    if (!error.type().is(type)) continue;
    PyErr_Format(type, "argument `%S` of %S: %S", parameter.ptr(), kernel.ptr(),
                 error.value().ptr());
    throw nb::python_error();
  }
  throw std::move(error);
}

}  // namespace despina::python
