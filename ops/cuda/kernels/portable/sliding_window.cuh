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

/// Where the first tap of an output lies in the input, which may be in the padding. Outputs and
/// pixels are numbered through all images.
template <SlidingWindow kWindow>
struct WindowOrigin {
  int at[3];
  int pixel;
  int image;

  static WindowOrigin of(u32 output) {
    constexpr SlidingWindow window = kWindow;
    WindowOrigin origin{};
    int pitch = 1;
    UNROLL for (int i = 0; i < window.rank; ++i) {
      const SlidingWindow::Axis axis = window.axes[i];
      origin.at[i] = int(output % axis.outputs) * axis.stride - axis.pad;
      origin.pixel += origin.at[i] * pitch;
      output /= axis.outputs;
      pitch *= axis.inputs;
    }
    origin.image = output;
    origin.pixel += output * pitch;
    return origin;
  }

  /// The pixels from the first tap to this one.
  static int offset(u32 tap) {
    constexpr SlidingWindow window = kWindow;
    int pixels = 0;
    int pitch = 1;
    UNROLL for (int i = 0; i < window.rank; ++i) {
      const SlidingWindow::Axis axis = window.axes[i];
      pixels += tap % axis.taps * axis.dilation * pitch;
      tap /= axis.taps;
      pitch *= axis.inputs;
    }
    return pixels;
  }

  /// False for a tap in the padding.
  bool is_inside(u32 tap) const {
    constexpr SlidingWindow window = kWindow;
    bool inside = true;
    UNROLL for (int i = 0; i < window.rank; ++i) {
      const SlidingWindow::Axis axis = window.axes[i];
      inside &= u32(at[i] + tap % axis.taps * axis.dilation) < u32(axis.inputs);
      tap /= axis.taps;
    }
    return inside;
  }
};

}  // namespace netlap
