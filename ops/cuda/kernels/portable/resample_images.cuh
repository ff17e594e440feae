// ResampleImages, with a thread for each pixel of each result. The arithmetic is that of
// models/files/image_sample.cpp.
namespace netlap::resample {

/// The source pixels behind one resampled pixel, along one axis: a triangle filter, widened when
/// shrinking so that every source pixel counts.
struct Taps {
  int first;
  int end;
  float offset;  ///< of the first pixel from the centre, in units of the filter's reach
  float step;

  Taps(float start, float length, int source_size, int size, int index) {
    const float scale = length / size;
    const float reach = fmaxf(scale, 1.0f);
    const float centre = fminf(fmaxf(start + (index + 0.5f) * scale, 0.0f), source_size);
    first = int(fmaxf(centre - reach + 0.5f, 0.0f));
    end = int(fminf(centre + reach + 0.5f, source_size));
    step = 1 / reach;
    offset = (first + 0.5f - centre) * step;
  }

  float weight(int at) const { return fmaxf(1 - fabsf(offset + (at - first) * step), 0.0f); }
};

/// `level(c, value)` normalises a value from 0 to 255.
template <class T, int Channels, int Height, int Width, bool ChannelsLast, class Level>
inline void pixel(const ImageCut* cuts, Level level) {
  const unsigned blocks_an_image = (Height * Width + blockDim.x - 1) / blockDim.x;
  const int place = blockIdx.x % blocks_an_image * blockDim.x + threadIdx.x;
  if (place >= Height * Width) return;
  const ImageCut cut = cuts[blockIdx.x / blocks_an_image];
  const int x = cut.mirrored ? Width - 1 - place % Width : place % Width;
  const Taps rows(cut.top, cut.box_height, cut.height, Height, place / Width);
  const Taps columns(cut.left, cut.box_width, cut.width, Width, x);

  float rgb[3] = {};
  float total = 0;
  for (int row = rows.first; row < rows.end; ++row) {
    const u8* source = (const u8*)cut.pixels + i64(row) * cut.pitch;
    const float row_weight = rows.weight(row);
    for (int column = columns.first; column < columns.end; ++column) {
      const float weight = row_weight * columns.weight(column);
      total += weight;
      UNROLL for (int c = 0; c < 3; ++c) rgb[c] += weight * source[3 * column + c];
    }
  }
  if (Channels == 1) rgb[0] = 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2];
  UNROLL for (int c = 0; c < Channels; ++c) {
    const int at = ChannelsLast ? place * Channels + c : c * Height * Width + place;
    ((T*)cut.result)[at] = T(convert<T>(level(c, rgb[c] / total)));
  }
}

}  // namespace netlap::resample
