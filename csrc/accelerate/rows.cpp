// Stand-ins for the operators that gather and scatter, where they move whole rows, as message passing does.
#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_index_put_impl_cpu_dispatch.h>
#include <ATen/ops/gather_cpu_dispatch.h>
#include <ATen/ops/index_add_cpu_dispatch.h>
#include <ATen/ops/index_cpu_dispatch.h>
#include <ATen/ops/index_select_cpu_dispatch.h>
#include <ATen/ops/scatter_add_cpu_dispatch.h>
#include <ATen/ops/scatter_reduce_cpu_dispatch.h>

#include "accelerate/stand_in.h"
#include "ops/rows.h"

namespace mxops::accelerate::rows {
namespace {

// A call seen as moving rows of `width` elements, between a table of `rows` and one row for each index.
struct Move {
  Tensor index;  // flat, int64, and within the table
  int64_t rows, width;
  at::DimVector shape;  // of the side with a row for each index
};

bool has_axis(const Tensor& table, int64_t dim, const Tensor& index) {
  return require(index.numel() > 0 && table.numel() > 0, "empty") && accept(objection_to_tensor(table)) &&
         accept(objection_to_tensor(index)) && !table.is_neg() && !table.is_conj() && !index.is_neg() &&
         is_index_type(index.scalar_type()) && -table.dim() <= dim && dim < table.dim();
}

// `index` has one value for each place along `dim`, or one for each place along the axes up to `dim`.
std::optional<Move> as_move(const Tensor& table, int64_t dim, const Tensor& index, int64_t places) {
  const auto [batch, rows, width] = split_at(table.sizes(), dim);
  at::DimVector shape(table.sizes());
  shape[dim] = places;
  if (!accept(policy::gather(batch, places, width))) return std::nullopt;
  const SerialAfterFork serial;
  Tensor flat = index.to(at::kLong).contiguous();
  if (!require(ops::rows::is_within(flat, rows), "an index that is negative or too large"))
    return std::nullopt;
  if (batch > 1) {
    const Tensor shifted = new_result(at::kCPU, {batch * places}, at::kLong);
    const int64_t *from = flat.const_data_ptr<int64_t>(), step = flat.numel() > places ? places : 0;
    int64_t* to = shifted.mutable_data_ptr<int64_t>();
    for (int64_t b = 0; b < batch; ++b, from += step) {
      for (int64_t e = 0; e < places; ++e) *to++ = from[e] + b * rows;
    }
    flat = shifted;
  }
  return Move{flat, batch * rows, width, shape};
}

// As index_select and index_add take it.
std::optional<Move> by_vector(const Tensor& table, int64_t dim, const Tensor& index) {
  if (!has_axis(table, dim, index) || index.dim() != 1) return std::nullopt;
  return as_move(table, at::maybe_wrap_dim(dim, table.dim()), index, index.size(0));
}

// As gather and scatter take it: with the table's other axes, and expanded along those after `dim`.
std::optional<Move> by_expanded(const Tensor& table, int64_t dim, const Tensor& index) {
  if (!has_axis(table, dim, index) || index.dim() != table.dim()) return std::nullopt;
  dim = at::maybe_wrap_dim(dim, table.dim());
  for (int64_t d = 0; d < table.dim(); ++d) {
    const bool is_whole =
        index.size(d) == table.size(d) && (d < dim || index.size(d) == 1 || !index.stride(d));
    if (!require(d == dim || is_whole, "single elements, not whole rows")) return std::nullopt;
  }
  const Tensor distinct =
      index.as_strided(index.sizes().slice(0, dim + 1), index.strides().slice(0, dim + 1));
  return as_move(table, dim, distinct, index.size(dim));
}

using Subscripts = c10::List<OptionalTensor>;

// As in table[index].
std::optional<Move> by_subscript(const Tensor& table, const Subscripts& subscripts) {
  const Tensor index = subscripts.size() == 1 ? subscripts.get(0).value_or(Tensor()) : Tensor();
  const bool is_simple = index.defined() && is_index_type(index.scalar_type());
  if (!require(is_simple, "not one tensor of row numbers") || !has_axis(table, 0, index)) return std::nullopt;
  // torch would lay the result out like these two.
  if (!require(has_row_major_strides(table) && has_row_major_strides(index), "not contiguous"))
    return std::nullopt;
  auto move = as_move(table, 0, index, index.numel());
  if (move)
    move->shape.insert(move->shape.erase(move->shape.begin()), index.sizes().begin(), index.sizes().end());
  return move;
}

Served gathered(const Tensor& table, const std::optional<Move>& move) {
  if (!move || !require(table.is_contiguous() || move->rows <= move->index.numel(), "not contiguous"))
    return {};
  return ops::rows::gather(table, move->width, move->index, move->shape);
}

Served index_select(const Tensor& table, int64_t dim, const Tensor& index) {
  return gathered(table, by_vector(table, dim, index));
}

Served gather(const Tensor& table, int64_t dim, const Tensor& index, bool /*sparse_grad*/) {
  return gathered(table, by_expanded(table, dim, index));
}

Served subscript(const Tensor& table, const Subscripts& subscripts) {
  return gathered(table, by_subscript(table, subscripts));
}

// torch's functions come in pairs: Self is `Tensor&` for the one that works in place.
template <bool InPlace>
using Self = std::conditional_t<InPlace, Tensor&, const Tensor&>;

Served scattered(bool in_place, const Tensor& table, const Tensor& index, const Tensor& source,
                 c10::function_ref<std::optional<Move>()> find_move, std::optional<Reduction> reduction,
                 bool includes_table) {
  if (!require(reduction.has_value(), "another reduction") || !is_plain(table) || !is_plain(source) ||
      source.scalar_type() != table.scalar_type())
    return {};
  if (in_place && (!require(table.is_contiguous(), "not contiguous") || table.is_alias_of(source) ||
                   table.is_alias_of(index))) {
    return {};
  }
  const std::optional<Move> move = find_move();
  if (!move || source.sizes() != at::IntArrayRef(move->shape)) return {};
  const int64_t entries = move->index.numel();
  if (!accept(policy::scatter(move->rows, entries, move->width)) ||
      !require(entries <= ScatterRows::kMostEntries, "too large")) {
    return {};
  }
  const SerialAfterFork serial;
  const Tensor target = in_place ? table : table.clone(at::MemoryFormat::Contiguous);
  ops::rows::scatter(target, move->width, move->index, source, *reduction, includes_table);
  return target;
}

template <bool InPlace>
Served scatter_reduce(Self<InPlace> table, int64_t dim, const Tensor& index, const Tensor& source,
                      std::string_view reduce, bool includes_table) {
  return scattered(
      InPlace, table, index, source, [&] { return by_expanded(table, dim, index); },
      ops::rows::reduction_called(reduce), includes_table);
}

template <bool InPlace>
Served scatter_add(Self<InPlace> table, int64_t dim, const Tensor& index, const Tensor& source) {
  return scatter_reduce<InPlace>(table, dim, index, source, "sum", true);
}

template <bool InPlace>
Served index_add(Self<InPlace> table, int64_t dim, const Tensor& index, const Tensor& source,
                 const at::Scalar& alpha) {
  if (!require(is_real(alpha) && alpha.toDouble() == 1, "alpha is not 1")) return {};
  return scattered(
      InPlace, table, index, source, [&] { return by_vector(table, dim, index); }, Reduction::sum, true);
}

// With `accumulates`, this is the backward of table[index].
Served index_put(Tensor& table, const Subscripts& subscripts, const Tensor& source, bool accumulates,
                 bool /*unsafe*/) {
  if (!require(accumulates, "it assigns, and does not add") || subscripts.empty()) return {};
  return scattered(
      true, table, subscripts.get(0).value_or(source), source,
      [&] { return by_subscript(table, subscripts); }, Reduction::sum, true);
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"index_select", index_select, at::cpu::index_select>("index_select"),
    stand_in<"gather", gather, at::cpu::gather>("gather"),
    stand_in<"index", subscript, at::cpu::index>("index.Tensor"),
    stand_in<"index_put", index_put, at::cpu::_index_put_impl_>("_index_put_impl_"),
    stand_in<"scatter_add", scatter_add<false>, at::cpu::scatter_add>("scatter_add"),
    stand_in<"scatter_add", scatter_add<true>, at::cpu::scatter_add_>("scatter_add_"),
    stand_in<"index_add", index_add<false>, at::cpu::index_add>("index_add"),
    stand_in<"index_add", index_add<true>, at::cpu::index_add_>("index_add_"),
    stand_in<"scatter_reduce", scatter_reduce<false>, at::cpu::scatter_reduce>("scatter_reduce.two"),
    stand_in<"scatter_reduce", scatter_reduce<true>, at::cpu::scatter_reduce_>("scatter_reduce_.two"),
};

}  // namespace
}  // namespace mxops::accelerate::rows
