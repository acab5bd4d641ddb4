// The Python module. Its functions enter the dispatcher without boxing their arguments, and leave whatever is
// unusual (a subclass, a function mode, a keyword, an argument of another type) to torch's boxed call.
#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "accelerate/ledger.h"
#include "accelerate/switch.h"
#include "hybridize/program.h"
#include "hybridize/witness.h"
#include "machine/machine.h"
#include "machine/policy.h"
#include "ops/handles.h"
#include "runtime/memory_reuse.h"
#include "runtime/threads.h"
#include "system/system.h"

namespace mxops {
namespace {

// Each `parse` returns false for a value that it leaves to torch.ops.

bool parse(PyObject* object, Tensor& out) {
  if (!THPVariable_CheckExact(object)) return false;
  out = THPVariable_Unpack(object);
  return true;
}

bool parse(PyObject* object, OptionalTensor& out) {
  return object == Py_None || parse(object, out.emplace());
}

bool parse(PyObject* object, bool& out) {
  out = object == Py_True;
  return PyBool_Check(object);
}

bool parse(PyObject* object, int64_t& out) {
  if (!PyLong_CheckExact(object)) return false;
  int overflow = 0;
  out = PyLong_AsLongLongAndOverflow(object, &overflow);
  return !overflow;
}

bool parse(PyObject* object, c10::SymInt& out) {
  int64_t value;
  if (!parse(object, value)) return false;
  out = value;
  return true;
}

bool parse(PyObject* object, double& out) {
  if (!PyFloat_CheckExact(object)) return false;
  out = PyFloat_AS_DOUBLE(object);
  return true;
}

bool parse(PyObject* object, std::optional<double>& out) {
  return object == Py_None || parse(object, out.emplace());
}

bool parse(PyObject* object, std::string_view& out) {
  if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_ASCII(object)) return false;
  out = {static_cast<const char*>(PyUnicode_DATA(object)), size_t(PyUnicode_GET_LENGTH(object))};
  return true;
}

bool parse(PyObject* object, at::DimVector& out) {
  if (!PyTuple_CheckExact(object) && !PyList_CheckExact(object)) return false;
  out.resize(PySequence_Fast_GET_SIZE(object));
  for (size_t i = 0; i < out.size(); ++i) {
    if (!parse(PySequence_Fast_GET_ITEM(object, i), out[i])) return false;
  }
  return true;
}

template <class Arg>
using Parsed = std::conditional_t<std::is_same_v<Arg, at::IntArrayRef>, at::DimVector, std::decay_t<Arg>>;

PyObject* wrap(Tensor&& tensor) { return THPVariable_Wrap(std::move(tensor)); }

PyObject* wrap(std::tuple<Tensor, Tensor>&& pair) {
  return Py_BuildValue("(NN)", wrap(std::move(std::get<0>(pair))), wrap(std::move(std::get<1>(pair))));
}

PyObject* call_boxed(const char* name, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  const py::object op = py::module::import("torch").attr("ops").attr("mxops").attr(name);
  return PyObject_Vectorcall(op.ptr(), args, count, keywords);
}

template <Name OpName, class Result, class... Args>
PyMethodDef method(Op<OpName, Result(Args...)>) {
  PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*) =
      [](PyObject*, PyObject* const* args, Py_ssize_t count, PyObject* keywords) -> PyObject* {
    HANDLE_TH_ERRORS
    std::tuple<Parsed<Args>...> parsed;
    PyObject* const* next = args;
    if (keywords || count != sizeof...(Args) || at::impl::torch_function_mode_enabled() ||
        !std::apply([&](auto&... value) { return (parse(*next++, value) && ...); }, parsed)) {
      return call_boxed(OpName.text, args, count, keywords);
    }
    return wrap([&] {
      const py::gil_scoped_release unlocked;
      return std::apply(Op<OpName, Result(Args...)>::call, parsed);
    }());
    END_HANDLE_TH_ERRORS
  };
  return {OpName.text, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)),
          METH_FASTCALL | METH_KEYWORDS, nullptr};
}

PyObject* isa(PyObject*, PyObject*) { return PyUnicode_FromString(isa_name(machine.isa)); }

PyObject* supported_isas(PyObject*, PyObject*) {
  HANDLE_TH_ERRORS
  py::list names;
  for (const cpu::Isa supported : mxops::supported_isas()) names.append(isa_name(supported));
  return names.release().ptr();
  END_HANDLE_TH_ERRORS
}

PyObject* select_isa(PyObject*, PyObject* name) {
  const char* text = PyUnicode_AsUTF8(name);
  if (!text) return nullptr;
  try {
    machine.isa = supported_isa(text);
  } catch (const std::invalid_argument& error) {
    return PyErr_Format(PyExc_ValueError, "%s", error.what());
  }
  Py_RETURN_NONE;
}

// Calls `f(name, field)` for each fact that a test may change.
void for_each_fact(auto f) {
  f("maker", machine.maker), f("has_avx512", machine.has_avx512);
  f("multiplies_bfloat16", machine.multiplies_bfloat16), f("multiplies_float16", machine.multiplies_float16);
  f("first_cache", machine.first_cache), f("second_cache", machine.second_cache),
      f("last_cache", machine.last_cache);
  f("always", policy::always);
}

PyObject* machine_facts(PyObject*, PyObject*) {
  HANDLE_TH_ERRORS
  py::dict facts;
  for_each_fact([&](const char* name, const auto& field) { facts[name] = field; });
  return facts.release().ptr();
  END_HANDLE_TH_ERRORS
}

PyObject* set_machine_facts(PyObject*, PyObject* facts) {
  HANDLE_TH_ERRORS
  for_each_fact([&]<class T>(const char* name, T& field) { field = py::cast<T>(py::handle(facts)[name]); });
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyObject* threads(PyObject*, PyObject*) { return PyLong_FromLong(usable_threads()); }

// For each operator, the calls that have been served in place of each (kernel, dispatch key).
PyObject* stand_ins(PyObject*, PyObject*) {
  HANDLE_TH_ERRORS
  py::dict all;
  for (const auto* each : accelerate::operators()) {
    py::dict calls;
    for (const auto& kernel : each->kernels)
      calls[py::make_tuple(kernel.aten_name, c10::toString(kernel.key))] = kernel.state->calls.load();
    all[each->name] = calls;
  }
  return all.release().ptr();
  END_HANDLE_TH_ERRORS
}

PyObject* set_accelerated(PyObject*, PyObject* names) {
  HANDLE_TH_ERRORS
  for (auto* each : accelerate::operators()) each->set_enabled(py::handle(names).contains(each->name));
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyObject* set_serves_cuda(PyObject*, PyObject* cuda) {
  accelerate::set_serves_cuda(cuda == Py_True);
  Py_RETURN_NONE;
}

PyObject* set_memory_cap(PyObject*, PyObject* bytes) {
  HANDLE_TH_ERRORS
  memory_reuse::set_cap(py::cast<size_t>(bytes));
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyObject* open_ledger(PyObject*, PyObject* memory) {
  HANDLE_TH_ERRORS
  Py_buffer view;  // never released, which keeps the memory mapped
  if (PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE)) return nullptr;
  accelerate::ledger::open({static_cast<std::byte*>(view.buf), size_t(view.len)});
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyObject* kept_memory(PyObject*, PyObject*) { return PyLong_FromSize_t(memory_reuse::kept_bytes()); }
PyObject* release_memory(PyObject*, PyObject*) { return PyLong_FromSize_t(memory_reuse::release()); }

PyObject* unload_file_pages(PyObject*, PyObject* tensor) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(THPVariable_Check(tensor), "expected a tensor");
  const Tensor& x = THPVariable_Unpack(tensor);
  return PyBool_FromLong(
      x.is_cpu() && x.is_non_overlapping_and_dense() &&
      os::unload_file_pages({reinterpret_cast<uintptr_t>(x.const_data_ptr()), x.nbytes()}));
  END_HANDLE_TH_ERRORS
}

PyObject* trim_heap(PyObject*, PyObject*) {
  os::trim_heap();
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {
    method(SoftmaxOp<"fast_softmax">{}),
    method(SoftmaxOp<"fast_log_softmax">{}),
    method(ExpOp{}),
    method(DropoutOp{}),
    method(BroadcastOp<"broadcast_add">{}),
    method(BroadcastOp<"broadcast_sub">{}),
    method(BroadcastOp<"broadcast_mul">{}),
    method(BroadcastOp<"broadcast_div">{}),
    method(BroadcastOp<"broadcast_maximum">{}),
    method(BroadcastOp<"broadcast_minimum">{}),
    method(BroadcastOp<"broadcast_power">{}),
    method(BroadcastOp<"broadcast_hypot">{}),
    method(TopKOp{}),
    method(SearchOp{}),
    method(SparseDotOp{}),
    method(SparseReduceOp<"sparse_sum">{}),
    method(SparseReduceOp<"sparse_mean">{}),
    method(QuantizeOp{}),
    method(DequantizeOp{}),
    method(AttentionOp{}),
    method(QuantizedLinearOp{}),
    {"isa", isa, METH_NOARGS, nullptr},
    {"supported_isas", supported_isas, METH_NOARGS, nullptr},
    {"select_isa", select_isa, METH_O, nullptr},
    {"machine_facts", machine_facts, METH_NOARGS, nullptr},
    {"set_machine_facts", set_machine_facts, METH_O, nullptr},
    {"threads", threads, METH_NOARGS, nullptr},
    {"set_accelerated", set_accelerated, METH_O, nullptr},
    {"set_serves_cuda", set_serves_cuda, METH_O, nullptr},
    {"stand_ins", stand_ins, METH_NOARGS, nullptr},
    {"set_memory_cap", set_memory_cap, METH_O, nullptr},
    {"open_ledger", open_ledger, METH_O, nullptr},
    {"kept_memory", kept_memory, METH_NOARGS, nullptr},
    {"release_memory", release_memory, METH_NOARGS, nullptr},
    {"unload_file_pages", unload_file_pages, METH_O, nullptr},
    {"new_program", hybridize::new_program, METH_VARARGS, nullptr},
    {"new_witness", hybridize::new_witness, METH_O, nullptr},
    {"objection_to_programs", hybridize::objection_to_programs, METH_NOARGS, nullptr},
    {"trim_heap", trim_heap, METH_NOARGS, nullptr},
    {},
};

PyModuleDef module = {
    PyModuleDef_HEAD_INIT, "mxops._C", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace mxops

extern "C" __attribute__((visibility("default"))) PyObject* PyInit__C() {
  return PyModule_Create(&mxops::module);
}
