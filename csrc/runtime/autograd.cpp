#include "runtime/autograd.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

namespace mxops {
namespace {

namespace compiled = torch::dynamo::autograd;
using torch::autograd::variable_list;

variable_list run_rule(Gradients (*rule)(const Backward&), const Backward& backward) {
  const SerialAfterFork serial;
  const size_t inputs = backward.input_shapes.size();
  if (std::ranges::none_of(backward.grads, &at::Tensor::defined)) return variable_list(inputs);
  const Gradients gradients = rule(backward);
  TORCH_INTERNAL_ASSERT(gradients.size() == inputs);
  return {gradients.begin(), gradients.end()};
}

class RuleNode final : public torch::autograd::Node {
 public:
  explicit RuleNode(const Recording& recording)
      : name_(recording.name), rule_(recording.rule), constants_(recording.constants) {
    for (const at::Tensor& input : recording.inputs) {
      add_next_edge(input.defined() ? torch::autograd::impl::gradient_edge(input) : torch::autograd::Edge());
      input_shapes_.emplace_back(input.sym_sizes().begin(), input.sym_sizes().end());
    }
  }

  void save(const at::Tensor& tensor, bool is_result) {
    is_result_.push_back(is_result);
    saved_.emplace_back(tensor, is_result);
  }

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(std::string(name_));
    for (size_t i = 0; i < saved_.size(); ++i) args.collect(saved_[i], is_result_[i]);
    for (const auto& constant : constants_) args.collect(constant, /*nested=*/true);  // by value
    for (const Shape& shape : input_shapes_) args.collect(c10::SymIntArrayRef(shape));
    for (const bool is_wanted : wanted()) args.collect(is_wanted);
  }

  // Compiled autograd puts a call of the rule in its graph, with saved tensors and shapes as arguments.
  variable_list apply_with_saved(const variable_list& grads, compiled::SwapSavedVariables& swap) override {
    swap.before(saved_);
    swap.before(input_shapes_);
    std::vector<c10::IValue> arguments;
    std::vector<at::TypePtr> schema;
    for (const at::Tensor& tensor : unpack()) {
      arguments.emplace_back(tensor);
      schema.emplace_back(at::TensorType::get());
    }
    for (const Shape& shape : input_shapes_) {
      arguments.emplace_back(c10::SymIntArrayRef(shape));
      schema.emplace_back(at::ListType::create(at::SymIntType::get()));
    }
    const auto function = [rule = rule_, constants = constants_, wanted = wanted(), tensors = saved_.size()](
                              const variable_list& grad, const std::vector<c10::IValue>& packed) {
      Backward backward{grad[0], grad, {}, constants, {}, wanted};
      std::vector<Shape> shapes;
      for (size_t i = 0; i < tensors; ++i) backward.saved.push_back(packed[i].toTensor());
      for (size_t i = tensors; i < packed.size(); ++i) shapes.emplace_back(packed[i].toSymIntVector());
      backward.input_shapes = shapes;
      return run_rule(rule, backward);
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const auto bound = compiler->bind_function(swap.get_py_compiler(), name_, function, schema,
                                               /*is_custom_function=*/true, /*is_traceable=*/true);
    const auto metadata =
        compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges()));
    auto results = compiler->call_function(swap.get_py_compiler(), "apply_functional", bound, grads,
                                           arguments, metadata);
    swap.after(input_shapes_);
    swap.after(saved_);
    return results;
  }

 private:
  variable_list apply(variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return run_rule(rule_, {grads[0], grads, unpack(), constants_, input_shapes_, wanted()});
  }

  c10::SmallVector<at::Tensor, 4> unpack() {
    c10::SmallVector<at::Tensor, 4> tensors;
    for (size_t i = 0; i < saved_.size(); ++i) {
      tensors.push_back(is_result_[i] ? saved_[i].unpack(getptr()) : saved_[i].unpack());
    }
    return tensors;
  }

  c10::SmallVector<bool, 4> wanted() const {
    c10::SmallVector<bool, 4> flags;
    for (size_t i = 0; i < num_outputs(); ++i) flags.push_back(task_should_compute_output(i));
    return flags;
  }

  const char* name_;
  Gradients (*rule_)(const Backward&);
  c10::SmallVector<c10::IValue, 3> constants_;
  c10::SmallVector<Shape, 2> input_shapes_;
  std::vector<torch::autograd::SavedVariable> saved_;
  c10::SmallVector<bool, 8> is_result_;
};

// torch holds nodes by shared_ptr up to some release, and by intrusive_ptr after it.
template <class Node>
auto make_node(const Recording& recording) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(recording);
  } else {
    return std::shared_ptr<Node>(new Node(recording), [](Node* node) { deleteNode(node); });
  }
}

}  // namespace

void differentiate(c10::ArrayRef<at::Tensor> results, const Recording& recording,
                   c10::function_ref<Gradients()> tangents_of_results) {
  const auto any_input = [&](auto test) {
    return std::any_of(recording.inputs.begin(), recording.inputs.end(), test);
  };
  const auto node = any_input(needs_gradient<at::Tensor>) ? make_node<RuleNode>(recording) : nullptr;
  // Mixed second derivatives need this order: the tangent sees the result's history, and the saved result
  // has its tangent.
  for (size_t i = 0; node && i < results.size(); ++i) torch::autograd::set_history(results[i], node);
  if (any_input(has_tangent<at::Tensor>)) {
    const SerialAfterFork serial;
    const Gradients tangents = tangents_of_results();
    TORCH_INTERNAL_ASSERT(tangents.size() == results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (tangents[i].defined()) results[i]._set_fw_grad(tangents[i], 0, false);
    }
  }
  if (!node) return;
  for (const at::Tensor& tensor : recording.saved) {
    node->save(tensor, std::ranges::any_of(results,
                                           [&](const at::Tensor& result) { return tensor.is_same(result); }));
  }
}

}  // namespace mxops
