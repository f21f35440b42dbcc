// What every kernel may use. It includes no NVIDIA header, since those double the compile time.
//
// Inline PTX and intrinsics appear only under hardware/, in small named functions. The simulator
// in the tests replaces those files, and runs everything else unchanged on the host.
#pragma once

#include "prelude/atomics.cuh"
#include "prelude/convert.cuh"
#include "prelude/math.cuh"
#include "prelude/reduce.cuh"
#include "prelude/vector.cuh"
