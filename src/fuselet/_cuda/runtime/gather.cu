// Make a dense copy of a strided array. Strides count units, and may be negative.
struct Axis { i64 size, stride; };
struct Axes { Axis each[RANK]; };

extern "C" __global__ void KERNEL(Unit* dense, const Unit* strided, Axes axes, i64 count) {
  i64 step = i64(gridDim.x) * blockDim.x;
  for (i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x; at < count; at += step) {
    i64 rest = at, offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
      offset += rest % axes.each[axis].size * axes.each[axis].stride;
      rest /= axes.each[axis].size;
    }
    dense[at] = strided[offset];
  }
}
