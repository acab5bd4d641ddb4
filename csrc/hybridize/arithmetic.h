// What a program computes on sizes, with Python's meanings.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/generic_math.h>

namespace mxops::hybridize {

using Arithmetic = c10::IValue (*)(const c10::IValue&, const c10::IValue&);

template <auto Function>
c10::IValue on_numbers(const c10::IValue& a, const c10::IValue& b) {
  const c10::Scalar x = a.toScalar(), y = b.toScalar();
  if (x.isFloatingPoint() || y.isFloatingPoint()) return Function(x.toDouble(), y.toDouble());
  return Function(x.toLong(), y.toLong());
}

template <class T>
T divisor(T value) {
  TORCH_CHECK(value != 0, "mxops.hybridize: division by zero");
  return value;
}

template <class T>
T floor_divided(T a, T b) {
  if constexpr (std::is_integral_v<T>)
    return c10::div_floor_integer(a, divisor(b));
  else
    return c10::div_floor_floating(a, divisor(b));
}

// By the name of Python's function. One that takes a single number is given it twice.
inline const std::unordered_map<std::string, Arithmetic> kArithmetic = {
    {"add", on_numbers<[](auto a, auto b) { return a + b; }>},
    {"sub", on_numbers<[](auto a, auto b) { return a - b; }>},
    {"mul", on_numbers<[](auto a, auto b) { return a * b; }>},
    {"truediv", on_numbers<[](double a, double b) { return a / divisor(b); }>},
    {"floordiv", on_numbers<[](auto a, auto b) { return floor_divided(a, b); }>},
    {"mod", on_numbers<[](auto a, auto b) { return a - floor_divided(a, b) * b; }>},
    {"pow", on_numbers<[](auto a, auto b) {
       return b < 0 ? c10::IValue(std::pow(a, b)) : c10::IValue(decltype(a)(std::pow(a, b)));
     }>},
    {"sym_max", on_numbers<[](auto a, auto b) { return std::max(a, b); }>},
    {"sym_min", on_numbers<[](auto a, auto b) { return std::min(a, b); }>},
    {"eq", on_numbers<[](auto a, auto b) { return a == b; }>},
    {"ne", on_numbers<[](auto a, auto b) { return a != b; }>},
    {"lt", on_numbers<[](auto a, auto b) { return a < b; }>},
    {"le", on_numbers<[](auto a, auto b) { return a <= b; }>},
    {"gt", on_numbers<[](auto a, auto b) { return b < a; }>},
    {"ge", on_numbers<[](auto a, auto b) { return b <= a; }>},
    {"neg", on_numbers<[](auto a, auto) { return -a; }>},
    {"sym_float", on_numbers<[](double a, double) { return a; }>},
    {"_sym_sqrt", on_numbers<[](double a, double) { return std::sqrt(a); }>},
    {"floor", on_numbers<[](double a, double) { return int64_t(std::floor(a)); }>},
    {"ceil", on_numbers<[](double a, double) { return int64_t(std::ceil(a)); }>},
    {"trunc", on_numbers<[](double a, double) { return int64_t(a); }>},
};

}  // namespace mxops::hybridize
