// A list of operators that runs without Python. mxops/_hybridize/program.py writes them.
#pragma once

#include <Python.h>

namespace mxops::hybridize {

// (inputs, registers, steps, results) gives a function of the inputs that returns a tuple.
PyObject* new_program(PyObject*, PyObject* arguments);

// What this thread is doing that a program would bypass, or None.
PyObject* objection_to_programs(PyObject*, PyObject*);

}  // namespace mxops::hybridize
