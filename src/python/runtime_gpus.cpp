// GPUs and their memory, for Python; and the reading of DLPack's capsules.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backend/snapshot.h"
#include "compile/devices.h"
#include "python/gil.h"
#include "python/runtime_launcher.h"

namespace despina::python {
namespace {

using compile::gpu_at;
using compile::gpu_driver;

/// DLTensor, as dlpack.h lays it out.
struct DlTensor {
  uintptr_t data;
  int32_t device_type;
  int32_t device;
  int32_t rank;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

struct VersionedDlTensor {
  uint32_t major;
  uint32_t minor;
  void* manager;
  void* deleter;
  uint64_t flags;
  DlTensor tensor;
};

/// (address, (type code, bits, lanes), shape, strides or None, flags). The capsule stays unused,
/// so that it still frees what it owns.
nb::tuple read_dlpack(nb::handle capsule) {
  const DlTensor* tensor = nullptr;
  uint64_t flags = 0;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto* versioned =
        static_cast<VersionedDlTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (versioned->major != 1) raise_error(PyExc_TypeError, "only version 1 of DLPack is known");
    tensor = &versioned->tensor;
    flags = versioned->flags;
  } else {
    tensor = static_cast<DlTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (tensor == nullptr) throw nb::python_error();
  }
  const auto list_of = [&](const int64_t* numbers) -> nb::object {
    if (numbers == nullptr && tensor->rank != 0) return nb::none();
    nb::list list;
    for (int axis = 0; axis < tensor->rank; ++axis) list.append(numbers[axis]);
    return list;
  };
  return nb::make_tuple(tensor->data + tensor->byte_offset,
                        nb::make_tuple(tensor->type_code, tensor->bits, tensor->lanes),
                        list_of(tensor->shape), list_of(tensor->strides), flags);
}

nb::dict properties_of(int device) {
  using Property = backend::DeviceProperty;
  const backend::GpuDriver& driver = gpu_driver();
  nb::dict properties;
  properties["max_shared_mem"] = driver.property(device, Property::SharedMemoryPerBlock);
  properties["max_num_regs"] = driver.property(device, Property::RegistersPerBlock);
  properties["multiprocessor_count"] = driver.property(device, Property::Multiprocessors);
  properties["warpSize"] = driver.property(device, Property::WarpSize);
  properties["sm_clock_rate"] = driver.property(device, Property::ClockRate);
  properties["mem_clock_rate"] = driver.property(device, Property::MemoryClockRate);
  properties["mem_bus_width"] = driver.property(device, Property::MemoryBusWidth);
  return properties;
}

void bind_devices(nb::module_& gpus) {
  gpus.def(
      "unavailable_reason", [] { return gpu_driver().unavailable_reason(); }, CompilingCall());
  gpus.def(
      "device_count", [] { return gpu_driver().device_count(); }, CompilingCall());
  gpus.def("current_device", [] { return gpu_driver().current_device(); });
  gpus.def("target", [](int device) { return gpu_driver().target(device); });
  gpus.def("device_name", [](int device) { return gpu_driver().device_name(device); });
  gpus.def("properties", properties_of);
  gpus.def(
      "synchronize", [](int device) { gpu_at(device).synchronize(); }, UnlockedCall());
  const auto current_context = [](int device) {
    return reinterpret_cast<uintptr_t>(backend::ContextScope(gpu_at(device)).context());
  };
  gpus.def("current_context", current_context, CompilingCall());

  using backend::GpuEvent;
  nb::class_<GpuEvent>(gpus, "Event")
      .def("__init__", [](GpuEvent* self, int device) { new (self) GpuEvent(gpu_at(device)); })
      .def("record", [](GpuEvent& event, uintptr_t stream) { event.record(as_stream(stream)); })
      .def("milliseconds_until", &GpuEvent::milliseconds_until, UnlockedCall());
}

void bind_gpu_memory(nb::module_& gpus) {
  const auto copy_now = [](int device, uint64_t to, uint64_t from, size_t size) {
    gpu_at(device).copy_now(to, from, size);
  };
  gpus.def("copy_now", copy_now, UnlockedCall());
  gpus.def("copy_on", [](int device, uintptr_t stream, uint64_t to, uint64_t from, size_t size) {
    gpu_at(device).copy_on(as_stream(stream), to, from, size);
  });
  gpus.def("zero_on", [](int device, uintptr_t stream, uint64_t address, size_t size) {
    gpu_at(device).zero_on(as_stream(stream), address, size);
  });
  gpus.def("owner_of", [](uint64_t address) { return gpu_driver().owner_of(address); });
  gpus.def("can_reach",
           [](int device, uint64_t address) { return gpu_driver().can_reach(device, address); });

  using backend::GpuMemory;
  const auto allocate = [](GpuMemory* self, int device, size_t size) {
    new (self) GpuMemory(gpu_at(device), size);
  };
  nb::class_<GpuMemory>(gpus, "Memory")
      .def("__init__", allocate)
      .def_prop_ro("address", &GpuMemory::address);
}

void take_snapshot(backend::Snapshot* self, int device, uintptr_t address,
                   std::vector<backend::Snapshot::Axis> axes) {
  const auto gpu = device == backend::kHost ? std::nullopt : std::optional(gpu_at(device));
  new (self) backend::Snapshot(gpu, address, std::move(axes));
}

}  // namespace

void bind_gpus(nb::module_& module) {
  module.def("read_dlpack", read_dlpack);
  nb::class_<backend::Snapshot>(module, "Snapshot")
      .def("__init__", take_snapshot, UnlockedCall())
      .def("restore", &backend::Snapshot::restore, UnlockedCall());

  // As in PyTorch, that is the name of either vendor's GPUs.
  nb::module_ gpus = module.def_submodule("cuda");
  bind_devices(gpus);
  bind_gpu_memory(gpus);
}

}  // namespace despina::python
