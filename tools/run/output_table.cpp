#include "tools/run/output_table.h"

#include <cmath>

#include "tools/report/output_summary.h"

namespace netlap {
namespace {

std::string listed_values(const Tensor& tensor) {
  const auto whole = [](auto value) { return std::to_string(value); };
  if (tensor.dtype() == DType::U64) return join(tensor.to_vector<uint64_t>(), ", ", whole);
  if (!is_float(tensor.dtype())) return join(tensor.to_vector<int64_t>(), ", ", whole);
  return join(tensor.to_vector<double>(), ", ", [](double v) { return fmt::format("{:.6g}", v); });
}

}  // namespace

OutputTable::OutputTable()
    : table_({{"File", Align::Left, 16, 1},
              {"Output", Align::Left, 12},
              {"Type"},
              {"Min", Align::Right, 0, 1},
              {"Max", Align::Right, 0, 1},
              {"Mean", Align::Right, 0, 2},
              {"Std", Align::Right, 0, 3}}) {}

Json OutputTable::add(const Network& network, const std::vector<Tensor>& outputs,
                      const std::string& file) {
  constexpr int64_t kMostValuesShown = 8;
  const auto cell = [](double value) {
    return std::isnan(value) ? "" : fmt::format("{:.4g}", value);
  };
  Json json = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& value = outputs[i];
    const std::string& name = network.outputs()[i].name;
    const Statistics s = statistics_of(value);
    table_.add({i == 0 ? file : "", name, to_string(value.type()), cell(s.min), cell(s.max),
                cell(s.mean), cell(s.deviation)});
    Json entry = Json::object({{"name", name},
                               {"dtype", name_of(value.dtype())},
                               {"shape", value.shape()},
                               {"min", s.min},
                               {"max", s.max},
                               {"mean", s.mean},
                               {"std", s.deviation},
                               {"non_finite", s.non_finite}});
    if (value.count() > 0 && value.count() <= kMostValuesShown) {
      const Json values = is_float(value.dtype()) ? Json(value.to_vector<double>())
                                                  : Json(value.to_vector<int64_t>());
      table_.add_remark("values: " + listed_values(value));
      entry.add("values", values);
    }
    if (s.non_finite > 0) table_.add_remark(fmt::format("{} are NaN or infinite", s.non_finite));
    json.push(std::move(entry));
  }
  return json;
}

}  // namespace netlap
