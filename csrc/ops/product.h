// Dense products of two matrices, or of two batches of them.
#pragma once

#include "kernel/product.h"
#include "machine/policy.h"
#include "ops/handles.h"

namespace mxops::ops::product {

// None if the arguments are valid and plain, and our kernel is the faster for them. `bias` may be undefined.
Objection objection(const Tensor& a, const Tensor& b, const Tensor& bias);

at::DimVector result_shape(const Tensor& a, const Tensor& b);

// activation(alpha a b + beta bias), into a contiguous `result` that overlaps no argument. It checks nothing.
struct Finish {
  Tensor bias;
  float beta = 1, alpha = 1;
  Function activation = Function::identity;
};
void multiply(const Tensor& a, const Tensor& b, const Finish& finish, const Tensor& result);

}  // namespace mxops::ops::product
