// Zeros that bring a size up to what the tensor cores load at once.
#include "graph/candidates/relayout.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

Value pad_last_two(Builder& b, Value x, int64_t rows, int64_t columns) {
  Shape after(b.rank(x));
  after.back() = columns;
  if (after.size() > 1) after[after.size() - 2] = rows;
  return b.pad(x, Shape(after.size()), after);
}

}  // namespace

void offer_padded_channels(const ConvProblem& p, std::vector<Candidate>& candidates) {
  if (p.groups > 1) return;
  const int64_t aligned = aligned_channels(p.x.dtype);
  const int64_t last = p.x.rank() - 1;
  const auto offer = [&](int64_t inputs, int64_t outputs) {
    if (inputs == p.w.shape[1] && outputs == p.w.shape[0]) return;
    EquivalentConv conv(p);
    conv.x.pad_axis_to(last, inputs);
    conv.y.pad_axis_to(last, outputs);
    Shape weight = conv.w.shape();
    weight.front() = outputs;
    weight.back() = inputs;
    conv.w.pad_to(weight);
    candidates.push_back(conv.candidate(fmt::format("padded-c{}-k{}", inputs, outputs)));
  };
  const int64_t outputs = round_up(p.w.shape[0], aligned);
  // cuDNN has kernels of its own for the 4 channels of a padded image.
  if (p.w.shape[1] <= 4 && aligned > 4) offer(4, outputs);
  offer(round_up(p.w.shape[1], aligned), outputs);
}

void offer_padded_matmul(const Op& matmul, Types inputs, std::vector<Candidate>& candidates) {
  const int64_t aligned = aligned_channels(inputs[0].dtype);
  const int64_t columns = inputs[1].shape.back();
  const int64_t more_depth = round_up(inputs[0].shape.back(), aligned) - inputs[0].shape.back();
  const int64_t more_columns = round_up(columns, aligned) - columns;
  // Below this a product takes about as long as the launch of one copy.
  constexpr double kLeastProducts = 1e7;
  const double products = static_cast<double>(inputs[0].count()) * static_cast<double>(columns);
  if ((more_depth == 0 && more_columns == 0) || products < kLeastProducts) return;
  candidates.push_back({"padded", [=](Builder& b, Values in) {
                          in[0] = pad_last_two(b, in[0], 0, more_depth);
                          for (size_t i = 1; i < in.size(); ++i) {
                            in[i] = pad_last_two(b, in[i], i == 1 ? more_depth : 0, more_columns);
                          }
                          return pad_last_two(b, b.emit(matmul, in), 0, -more_columns);
                        }});
}

}  // namespace netlap
