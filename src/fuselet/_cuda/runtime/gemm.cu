// The fallback for GEMMs that cuBLASLt declines: any strides, and one thread for each result.
// With EPILOGUE_ONLY, `out` already holds `a @ b`, and only the addend and the bias are applied.
template <class T> struct View {
  T* data;
  i64 batch, row, column;
  T& at(i64 b, i64 i, i64 j) const { return data[b * batch + i * row + j * column]; }
};

using Sum = Choose<is_same<A, f64>, f64, Wide<Out>>;

extern "C" __global__ void KERNEL(View<const A> a, View<const B> b, View<const Addend> addend,
                                  View<Out> out, const Out* bias, i64 batches, i64 rows,
                                  i64 columns, i64 k_size) {
  i64 count = batches * rows * columns, step = i64(gridDim.x) * blockDim.x;
  for (i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x; at < count; at += step) {
    i64 j = at % columns, i = at / columns % rows, batch = at / columns / rows;
    Sum sum = 0;
    if constexpr (EPILOGUE_ONLY) {
      sum = widen(out.at(batch, i, j));
    } else {
      for (i64 k = 0; k < k_size; ++k)
        sum += Sum(widen(a.at(batch, i, k))) * Sum(widen(b.at(batch, k, j)));
    }
    if constexpr (HAS_ADDEND) sum += widen(addend.at(batch, i, j));
    if constexpr (HAS_BIAS) sum += widen(bias[j]);
    out.at(batch, i, j) = narrow<Out>(sum);
  }
}
