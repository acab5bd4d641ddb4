// Tells that none of some Python objects has changed, by comparing a few words of each.
//
// It holds no references. Each object must be held by an earlier one or by the caller, so that the comparison
// stops before it could read one that is gone.
#include "hybridize/witness.h"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

namespace mxops::hybridize {
namespace {

// Later Pythons no longer count the changes of a dict.
#if PY_VERSION_HEX < 0x030C0000

class Witness {
 public:
  void watch(PyObject* object) {
    if (PyDict_Check(object)) return note(reinterpret_cast<PyDictObject*>(object)->ma_version_tag);
    if (PyCell_Check(object)) return note(reinterpret_cast<PyCellObject*>(object)->ob_ref);
    if (PyType_Check(object)) {
      const auto* type = reinterpret_cast<PyTypeObject*>(object);
      return note(type->tp_mro), note(type->tp_name), watch(type->tp_dict);
    }
    if (PyFunction_Check(object)) {
      const auto* function = reinterpret_cast<PyFunctionObject*>(object);
      return note(function->func_code), note(function->func_name), note(function->func_defaults),
             note(function->func_kwdefaults);
    }
    if (PyList_Check(object)) {
      const auto* list = reinterpret_cast<PyListObject*>(object);
      note(list->ob_base.ob_size), note(list->ob_item);
      for (Py_ssize_t i = 0; i < PyList_GET_SIZE(object); ++i) note(list->ob_item[i]);
      return;
    }
    note(object->ob_type);
    if (THPVariable_CheckExact(object)) {
      const at::Tensor& x = THPVariable_Unpack(object);
      tensors_.push_back({&x, x.key_set(), x.dtype(), x.requires_grad(), at::DimVector(x.sizes()),
                          at::DimVector(x.strides())});
    } else if (PyObject** dict = _PyObject_GetDictPtr(object)) {
      note(*dict);
    }
  }

  bool sees_no_change() const {
    for (const auto& [place, word] : words_) {
      if (*place != word) return false;
    }
    for (const Metadata& each : tensors_) __builtin_prefetch(each.tensor->unsafeGetTensorImpl());
    return std::ranges::all_of(tensors_, [](const Metadata& each) {
      const at::Tensor& x = *each.tensor;
      return x.key_set() == each.keys && x.dtype() == each.dtype && x.sizes().equals(each.sizes) &&
             x.strides().equals(each.strides) && x.requires_grad() == each.requires_grad;
    });
  }

 private:
  using Word [[gnu::may_alias]] = uintptr_t;
  struct Noted {
    const Word* place;
    uintptr_t word;
  };
  struct Metadata {
    const at::Tensor* tensor;
    c10::DispatchKeySet keys;
    caffe2::TypeMeta dtype;
    bool requires_grad;
    at::DimVector sizes, strides;
  };

  void note(const auto& field) {
    static_assert(sizeof(field) == sizeof(Word));
    words_.push_back({reinterpret_cast<const Word*>(&field), reinterpret_cast<const Word&>(field)});
  }

  std::vector<Noted> words_;
  std::vector<Metadata> tensors_;
};

PyObject* testify(PyObject* capsule, PyObject*) {
  return PyBool_FromLong(static_cast<Witness*>(PyCapsule_GetPointer(capsule, nullptr))->sees_no_change());
}

PyObject* witness_of(py::handle objects) {
  auto witness = std::make_unique<Witness>();
  for (const py::handle object : objects) witness->watch(object.ptr());
  const py::capsule owner(witness.release(), [](void* each) { delete static_cast<Witness*>(each); });
  static PyMethodDef method{"sees_no_change", testify, METH_NOARGS, nullptr};
  return PyCFunction_New(&method, owner.ptr());
}

#else

PyObject* witness_of(py::handle) { Py_RETURN_NONE; }

#endif

}  // namespace

PyObject* new_witness(PyObject*, PyObject* objects) {
  HANDLE_TH_ERRORS
  return witness_of(objects);
  END_HANDLE_TH_ERRORS
}

}  // namespace mxops::hybridize
