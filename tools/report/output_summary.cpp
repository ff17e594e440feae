#include "tools/report/output_summary.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace netlap {
namespace {

std::vector<RankedClass> ranked(std::span<const double> scores, int64_t count) {
  const auto [lowest, highest] = std::ranges::minmax(scores);
  const bool are_probabilities =
      lowest >= 0 && std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < 1e-2;
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - highest);
  std::vector<RankedClass> classes;
  for (const double score : scores) {
    classes.push_back(
        {std::ssize(classes), score, are_probabilities ? score : std::exp(score - highest) / sum});
  }
  std::ranges::stable_sort(classes, {}, [](const RankedClass& c) {
    return std::isnan(c.score) ? std::numeric_limits<double>::infinity() : -c.score;
  });
  return {classes.begin(), classes.begin() + std::min(count, std::ssize(classes))};
}

}  // namespace

Statistics statistics_of(const Tensor& tensor) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto for_each = [&](auto visit) {
    dispatch(tensor.dtype(), [&]<class T>(T) {
      for (const T value : tensor.values<T>()) visit(static_cast<double>(Widened<T>(value)));
    });
  };
  Statistics result{kInfinity, -kInfinity};
  for_each([&](double value) {
    if (!std::isfinite(value)) {
      ++result.non_finite;
      return;
    }
    result.min = std::min(result.min, value);
    result.max = std::max(result.max, value);
    result.mean += value;
  });
  const auto finite = static_cast<double>(tensor.count() - result.non_finite);
  if (finite == 0) return {NAN, NAN, NAN, NAN, result.non_finite};
  result.mean /= finite;
  double squares = 0;
  for_each([&](double value) {
    if (std::isfinite(value)) squares += (value - result.mean) * (value - result.mean);
  });
  result.deviation = std::sqrt(squares / finite);
  return result;
}

bool holds_classes(const Tensor& scores) {
  return is_float(scores.dtype()) && scores.rank() >= 2 && scores.shape()[1] >= 2 &&
         scores.count() > 0 && scores.count() == scores.shape()[0] * scores.shape()[1];
}

std::vector<std::vector<RankedClass>> top_classes(const Tensor& scores, int64_t count) {
  const std::vector<double> values = scores.to_vector<double>();
  const size_t classes = scores.shape()[1];
  std::vector<std::vector<RankedClass>> samples;
  for (size_t at = 0; at < values.size(); at += classes) {
    samples.push_back(ranked(std::span(values).subspan(at, classes), count));
  }
  return samples;
}

}  // namespace netlap
