#include "hybridize/program.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/ScalarOps.h>
#include <ATen/autocast_mode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "hybridize/arithmetic.h"
#include "hybridize/views.h"
#include "runtime/memory_reuse.h"

namespace mxops::hybridize {
namespace {

using c10::IValue;
using Registers = std::vector<IValue>;

// A tensor, a number or None.
IValue from_python(PyObject* value) {
  if (THPVariable_Check(value)) return THPVariable_Unpack(value);
  if (PyLong_CheckExact(value)) return py::cast<int64_t>(value);
  return value == Py_None ? IValue() : torch::jit::toIValue(value, c10::NumberType::get());
}

// From Python, a register is a `range` that starts at its number, since no operator takes one.
class Argument {
 public:
  Argument(py::handle value, c10::TypePtr type) {
    if (!value.is_none() && type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
    kind_ = type->kind();
    if (PyRange_Check(value.ptr())) {
      register_ = value.attr("start").cast<int>();
    } else if (kind_ == c10::TypeKind::ListType && has_register(value)) {
      element_ = type->containedType(0);
      for (const py::handle item : value) items_.emplace_back(item, element_);
      if (element_->kind() == c10::TypeKind::SymIntType) element_ = c10::IntType::get();
    } else {
      const torch::jit::ToIValueAllowNumbersAsTensors allowed(true);
      constant_ =
          kind_ == c10::TypeKind::AnyType ? from_python(value.ptr()) : torch::jit::toIValue(value, type);
    }
  }

  IValue read(const Registers& registers) const {
    if (element_) {
      c10::impl::GenericList list(element_);
      list.reserve(items_.size());
      for (const Argument& item : items_) list.push_back(item.read(registers));
      return list;
    }
    if (register_ < 0) return constant_;
    const IValue& value = registers[register_];
    if (kind_ == c10::TypeKind::TensorType && value.isScalar())
      return at::native::wrapped_scalar_tensor(value.toScalar());
    return kind_ == c10::TypeKind::FloatType ? IValue(value.toScalar().toDouble()) : value;
  }

 private:
  static bool has_register(py::handle list) {
    return std::any_of(list.begin(), list.end(), [](py::handle item) { return PyRange_Check(item.ptr()); });
  }

  c10::TypeKind kind_;
  int register_ = -1;
  IValue constant_;
  c10::TypePtr element_;  // of a list that is made on each call
  std::vector<Argument> items_;
};

class Step {
 public:
  // (name, overload, arguments, result registers, registers that end here, whether autograd may be skipped)
  explicit Step(const py::tuple& fields)
      : results_(fields[3].cast<std::vector<int>>()),
        dying_(fields[4].cast<std::vector<int>>()),
        is_unseen_(fields[5].cast<bool>()) {
    const auto name = fields[0].cast<std::string>();
    if (const auto found = kArithmetic.find(name); found != kArithmetic.end()) {
      arithmetic_ = found->second;
    } else {
      operator_ = c10::Dispatcher::singleton().findOp({name, fields[1].cast<std::string>()});
      TORCH_CHECK_NOT_IMPLEMENTED(operator_ && operator_->hasSchema(), "it calls ", name,
                                  ", which only Python can run");
    }
    const auto view = kViews.find(name + "." + fields[1].cast<std::string>());
    if (is_unseen_ && view != kViews.end()) view_ = view->second;
    for (const py::handle value : fields[2]) {
      arguments_.emplace_back(value, operator_
                                         ? operator_->schema().arguments().at(arguments_.size()).real_type()
                                         : c10::AnyType::get());
    }
  }

  void run(Registers& registers, c10::Stack& stack) const {
    for (const Argument& argument : arguments_) stack.push_back(argument.read(registers));
    for (const int each : dying_) registers[each] = IValue();
    if (arithmetic_) {
      stack[0] = arithmetic_(stack.front(), stack.back());
    } else if (!view_ || !make_view(view_, stack)) {
      const c10::impl::ExcludeDispatchKeyGuard skipped(
          is_unseen_ ? c10::autograd_dispatch_keyset_with_ADInplaceOrView : c10::DispatchKeySet());
      operator_->callBoxed(stack);
    }
    const bool is_list = stack.size() == 1 && stack[0].isList();
    for (size_t i = 0; i < results_.size(); ++i) {
      if (results_[i] >= 0)
        registers[results_[i]] = is_list ? IValue(stack[0].toListRef().at(i)) : std::move(stack.at(i));
    }
    stack.clear();
  }

 private:
  std::optional<c10::OperatorHandle> operator_;
  Arithmetic arithmetic_ = nullptr;
  View view_ = nullptr;
  std::vector<Argument> arguments_;
  std::vector<int> results_, dying_;  // a result that nothing reads has no register
  bool is_unseen_;
};

// It does not change, so any number of threads may run it.
struct Program {
  Py_ssize_t inputs, registers;
  std::vector<Step> steps;
  std::vector<Argument> results;
};

PyObject* run_program(PyObject* capsule, PyObject* const* inputs, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const Program& program = *static_cast<Program*>(PyCapsule_GetPointer(capsule, nullptr));
  TORCH_CHECK_TYPE(count == program.inputs, "expected ", program.inputs, " inputs, got ", count);
  Registers registers(program.registers);
  std::transform(inputs, inputs + count, registers.begin(), from_python);
  {
    const py::gil_scoped_release unlocked;
    const memory_reuse::Workspace workspace;
    c10::Stack stack;
    stack.reserve(16);
    for (const Step& step : program.steps) step.run(registers, stack);
  }
  const auto to_python = [](const IValue& x) {
    return x.isTensor() ? py::reinterpret_steal<py::object>(THPVariable_Wrap(x.toTensor()))
                        : torch::jit::toPyObject(x);
  };
  py::tuple results(program.results.size());
  for (size_t i = 0; i < program.results.size(); ++i)
    results[i] = to_python(program.results[i].read(registers));
  return results.release().ptr();
  END_HANDLE_TH_ERRORS
}

const char* objection() {
  if (c10::GradMode::is_enabled()) return "gradients are on; use torch.no_grad() or torch.inference_mode()";
  if (at::autocast::is_autocast_enabled(at::kCPU)) return "autocast is on";
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kTransforms{Key::Tracer, Key::FuncTorchDynamicLayerFrontMode,
                                            Key::PreDispatch};
  const bool is_watched = c10::impl::dispatch_mode_enabled() || at::impl::torch_function_mode_enabled() ||
                          c10::impl::tls_local_dispatch_key_set().included_.has_any(kTransforms) ||
                          torch::autograd::ForwardADLevel::try_get_by_idx(0);
  return is_watched ? "a tracer, a transform or a mode of torch is active" : nullptr;
}

}  // namespace

PyObject* new_program(PyObject*, PyObject* arguments) {
  HANDLE_TH_ERRORS
  const auto [inputs, registers, steps, results] =
      py::cast<std::tuple<int, int, py::list, py::list>>(arguments);
  auto program = std::make_unique<Program>(Program{inputs, registers, {}, {}});
  for (const py::handle step : steps) program->steps.emplace_back(step.cast<py::tuple>());
  for (const py::handle result : results) program->results.emplace_back(result, c10::AnyType::get());
  const py::capsule owner(program.release(), [](void* each) { delete static_cast<Program*>(each); });
  static PyMethodDef method{"program", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(run_program)),
                            METH_FASTCALL, nullptr};
  return PyCFunction_New(&method, owner.ptr());
  END_HANDLE_TH_ERRORS
}

PyObject* objection_to_programs(PyObject*, PyObject*) { return Py_BuildValue("s", objection()); }

}  // namespace mxops::hybridize
