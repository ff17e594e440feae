namespace netlap {

/// A tensor of rank 4. Its stride is 0 along an axis that is broadcast. `strided_text` writes one.
template <class T>
struct Strided {
  T* data = nullptr;
  i64 strides[4] = {};

  i64 offset(int batch, int head, int row, int column = 0) const {
    return batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3];
  }
};

}  // namespace netlap
