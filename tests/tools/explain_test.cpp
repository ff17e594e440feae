// Statistics, ranges, cliffs and escaping. What needs a profile is in findings_test.cpp.
#include <gmock/gmock.h>

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/tensor/random.h"
#include "tools/explain/cliffs.h"
#include "tools/explain/range.h"
#include "tools/explain/statistics.h"
#include "tools/explain/suggestion.h"
#include "tools/report/plot.h"
#include "tools/report/report.h"

namespace netlap {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

TEST(Speedup, IntervalCoversTheTruthAboutAsOftenAsItClaims) {
  uint64_t seed = 0;
  const auto run = [&](double seconds) {
    const std::vector<double> samples =
        random_uniform({DType::F64, {50}}, ++seed, 0.9 * seconds, 1.1 * seconds)
            .to_vector<double>();
    return StepTime::of(samples);
  };
  for (const bool interleaved : {false, true}) {
    int covered = 0;
    for (int trial = 0; trial < 400; ++trial) {
      const Speedup speedup = speedup_of(run(3), run(1), interleaved);
      covered += std::abs(std::log(speedup.ratio / 3)) <= std::log(*speedup.spread);
    }
    EXPECT_NEAR(covered, 380, 16);
  }
}

TEST(Speedup, InterleavingCancelsSharedDrift) {
  std::vector<double> slow;
  std::vector<double> fast;
  for (int i = 0; i < 100; ++i) {
    fast.push_back(1 + i / 100.0);
    slow.push_back(1.05 * fast.back());
  }
  EXPECT_FALSE(speedup_of(StepTime::of(slow), StepTime::of(fast), true).within_noise());
  EXPECT_TRUE(speedup_of(StepTime::of(slow), StepTime::of(fast), false).within_noise());
}

TEST(Speedup, ClaimsNoIntervalWithoutSamples) {
  EXPECT_EQ(to_string(speedup_of({.median = 3}, {.median = 2}, false)), "1.50x");
  EXPECT_EQ(to_string(Speedup{2, 1.011}), "2.00x ± 0.03");
}

TEST(Speedup, StepsTakeTurns) {
  struct Fake : Recording {
    Fake(char letter, std::string& turns) : name(letter), log(turns) {}
    void run() override {}
    Timeline trace(int /*steps*/) override { return {}; }
    double time(int /*steps*/) override {
      log += name;
      return name;
    }
    char name;
    std::string& log;
  };
  std::string log;
  Fake a('a', log);
  Fake b('b', log);
  const std::vector<StepTime> times = time_interleaved(std::vector<Recording*>{&a, &b}, 0);
  EXPECT_EQ(log, "ababbaabbaabbaabbaabba");
  EXPECT_EQ(times[1].median, 'b');
}

TEST(Range, ReadsEveryForm) {
  EXPECT_THAT(Range::parse("k=3:5").values, ElementsAre(3, 4, 5));
  EXPECT_THAT(Range::parse("k=0:9:4").values, ElementsAre(0, 4, 8));
  EXPECT_THAT(Range::parse("k=1:10:x3").values, ElementsAre(1, 3, 9, 10));
  EXPECT_THAT(Range::parse("k=8,2,8").values, ElementsAre(2, 8));
  EXPECT_EQ(Range::parse("a=b:c=1").name, "a=b:c");
  EXPECT_TRUE(Range::parse("k=1:256:x2").is_geometric());
  EXPECT_FALSE(Range::parse("k=1:256").is_geometric());
  for (const char* bad :
       {"", "k", "k=", "=1:2", "k=2:1", "k=1:2:0", "k=1:2:x1", "k=0:8:x2", "k=-1:2", "k=1:2:3:4",
        "k=1.5:2", "k=1:99999999999", "k=1:99999999999999999999"}) {
    EXPECT_THROW(Range::parse(bad), InputError) << bad;
  }
}

TEST(Cliffs, AreJumpsThatTheWorkDoesNotExplain) {
  const auto at = [](const std::vector<Timing>& curve) {
    std::vector<size_t> found;
    for (const Cliff& cliff : find_cliffs(curve)) found.push_back(cliff.after);
    return found;
  };
  EXPECT_THAT(at({{1, 1, 32}, {2, 2, 33}, {2, 2, 39}, {1, 1, 40}}), ElementsAre(1, 3));
  EXPECT_THAT(at({{1, 1, 1}, {2, 2, 2}, {4.2, 4.2, 4}}), IsEmpty()) << "in proportion";
  EXPECT_THAT(at({{1, 1, 1}, {1, 1, 8}, {1, 1, 2}}), IsEmpty()) << "an idle device";
  EXPECT_THAT(at({{4, 4, 4}, {1, 1, 1}}), IsEmpty()) << "less work";
  EXPECT_THAT(at({{1, 1, 9}, {3, 1, 9}, {1, 1, 9}}), IsEmpty()) << "a disturbed median";
  EXPECT_THAT(at({{2e-6, 2e-6, 9}, {4e-6, 4e-6, 9}}), IsEmpty()) << "one launch";
  EXPECT_THAT(at({{0, 0, 0}, {1, 1, 0}}), IsEmpty());
}

TEST(Report, NamesStayText) {
  const std::string name = "<b>&\"|*\x1b[2J\n\xff";
  const Sheet sheet{{{name}}, {{name}}};
  const Plot plot{name, {name}, {name}, {{name, {{1, 1, name, name}}}, {name}}};
  Report report(name);
  report.heading(name);
  report.paragraph(name);
  report.facts({{name, name}});
  report.metrics({{name, name, name}, {name, name}});
  report.list_item(1, name, name, {{name, name}});
  report.callout(name, {{name, name}});
  report.sheet(sheet);
  report.figure(plot.svg(), plot.text(80));
  for (const std::string& out : {report.html(), report.markdown(), report.text(), sheet.csv()}) {
    EXPECT_EQ(out.find_first_of("\x1b\xff"), std::string::npos) << out;
  }
  EXPECT_THAT(report.html(), Not(HasSubstr("<b>")));
  EXPECT_THAT(report.html(), HasSubstr("&lt;b&gt;&amp;&quot;"));
  EXPECT_THAT(sheet.markdown(), HasSubstr(R"(| \<b\>\&"\|\*)"));
}

TEST(Report, CsvHoldsPlainNumbersAndNoFormulas) {
  const Sheet sheet{{{"name"}, {"time"}},
                    {{"=1+1", Cell::seconds(0.0125)}, {"a,\"b\"", {"minus", -2}}, {" @x"}}};
  EXPECT_EQ(sheet.csv(), "name,time (ms)\r\n'=1+1,12.5\r\n\"a,\"\"b\"\"\",-2\r\n' @x,\r\n");
}

TEST(Report, PlotsSurviveDegenerateData) {
  const std::vector<std::vector<Mark>> cases = {{},
                                                {{0, 0}},
                                                {{5, 1}},
                                                {{1, NAN}, {INFINITY, 1}, {-1, -1}},
                                                {{1e-300, 1e-300}, {1e300, 1e300}}};
  for (const std::vector<Mark>& marks : cases) {
    for (const bool logarithmic : {false, true}) {
      const Plot plot{"", {"x", logarithmic}, {"y", logarithmic}, {{"", marks}}};
      EXPECT_THAT(plot.svg().source(), Not(testing::ContainsRegex("nan|inf")));
      EXPECT_THAT(plot.text(1), HasSubstr("└"));
    }
  }
}

TEST(Report, SuggestedOptionsAreSafeToPaste) {
  EXPECT_EQ(shell_option("pin", "/a/b.0=eng1_k2=4"), "--pin /a/b.0=eng1_k2=4");
  EXPECT_EQ(shell_option("node", "it's $(x)"), R"(--node 'it'\''s $(x)')");
  EXPECT_EQ(shell_option("node", "it's\\\n"), R"(--node $'it\'s\\\x0a')");
}

TEST(Report, SuggestedCommandsRepeatTheStep) {
  const ProfileRecord record{.model = "my net.onnx",
                             .batch = 2,
                             .options = {{"batch", "2"},
                                         {"dim", "a=1"},
                                         {"dim", "b=2"},
                                         {"train", "true"},
                                         {"layout", "nchw"},
                                         {"pin", "c=d"}}};
  EXPECT_EQ(
      suggested_comparison(record, "layout", "nchw,nhwc"),
      "`netlap compare 'my net.onnx' --batch 2 --dim a=1 --dim b=2 --train --layout nchw,nhwc`");
  EXPECT_EQ(suggested_sweep(record),
            "`netlap sweep 'my net.onnx' --dim a=1 --dim b=2 --train --layout nchw --over "
            "batch=2:64:x2`");
  EXPECT_THAT(suggested_command(record, "inspect", {}), Not(HasSubstr("--train")));
}

}  // namespace
}  // namespace netlap
