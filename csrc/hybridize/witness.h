#pragma once

#include <Python.h>

namespace mxops::hybridize {

// From a list of objects, a function that tells whether all are as they were. None if this Python cannot
// tell.
PyObject* new_witness(PyObject*, PyObject* objects);

}  // namespace mxops::hybridize
