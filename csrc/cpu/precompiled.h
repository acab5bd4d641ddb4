// What nearly every kernel includes. The build parses it once for each instruction set.
#pragma once

#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd/memory.h"
#include "machine/policy.h"
