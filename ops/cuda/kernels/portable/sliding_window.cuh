namespace netlap {

/// The spatial axes of a convolution, innermost first. A plain matrix product has none.
/// `window_text` writes one.
struct SlidingWindow {
  struct Axis {
    int inputs, outputs, taps, stride, dilation, pad;
  };

  int rank = 0;
  Axis axes[3] = {};

  constexpr int taps() const {
    int count = 1;
    for (int i = 0; i < rank; ++i) count *= axes[i].taps;
    return count;
  }
};

}  // namespace netlap
