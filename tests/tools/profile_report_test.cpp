#include "tools/report/profile_report.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "tools/cli/arguments.h"
#include "tools/profile/trace.h"
#include "tools/report/op_sheet.h"

namespace netlap {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Terminal, NeutralisesWhatCouldActOnIt) {
  EXPECT_EQ(printable("a\x1b[2J\r\n\x7f"), "a\\x1b[2J\\x0d\\x0a\\x7f");
  EXPECT_EQ(printable("\xc2\x9b"), "\\u009b");              // a control sequence introducer
  EXPECT_EQ(printable("\xe2\x81\xa9"), "\\u2069");          // a direction mark
  EXPECT_EQ(printable("\xc0\x9b\xe6"), "\\xc0\\x9b\\xe6");  // an overlong escape, a cut character
  EXPECT_EQ(printable("größe 日本"), "größe 日本");
}

TEST(Terminal, ShortensAndWrapsByColumns) {
  EXPECT_EQ(shortened("encoder.layers.11.q_proj", 14), "encode..q_proj");
  EXPECT_EQ(shortened("日本語の名前です", 11), "日本..です");
  EXPECT_EQ(clipped("sm90_xmma_fprop", 11), "sm90_xmma..");
  EXPECT_EQ(wrapped("one two three four", "1. ", 13), "1. one two\n   three four\n");
}

TEST(Terminal, WrapsWhatIsToBePastedAsAShellReadsIt) {
  EXPECT_EQ(wrapped("Give --pin 'a=b c' to it's 'x y'", "", 15),
            "Give --pin\n'a=b c' to it's\n'x y'\n");
  EXPECT_EQ(wrapped("See `netlap run 'a` b' --top 5` for more", "", 20),
            "See `netlap run \\\n'a` b' --top 5` for\nmore\n");
}

TEST(Table, ShortensCellsBeforeItDropsColumns) {
  Table table({{"Name", Align::Left, 6},
               {"Time", Align::Right},
               {"Rate", Align::Right, 0, 1},
               {"Empty", Align::Left, 0, 2}});
  table.add({"abcdefghij", "1 s", "20"});
  EXPECT_EQ(table.render(80), "Name        Time  Rate\nabcdefghij   1 s    20\n");
  EXPECT_EQ(table.render(18), "Name    Time  Rate\nab..ij   1 s    20\n");
  EXPECT_EQ(table.render(16), "Name        Time\nabcdefghij   1 s\n");
}

/// Twelve slow convolutions, one quick copy, and a finding.
ProfileRecord gpu_record() {
  const View x = View::dense({DType::F16, {8, 64, 56, 56}}, channels_last(4));
  const View w = View::dense({DType::F16, {64, 64, 3, 3}}, channels_last(4));
  ProfileRecord record{.model = "net.onnx",
                       .device = {.kind = DeviceKind::Cuda,
                                  .name = "GPU",
                                  .libraries = "cuDNN 9",
                                  .bytes_per_second = 1e12,
                                  .fp16_flops = 1e14},
                       .precision = "fp16",
                       .batch = 8,
                       .settings = {{"tune", "off"}},
                       .options = {{"batch", "8"}, {"tune", "off"}},
                       .inputs = {{"x", x.type()}},
                       .step = StepTime::of({12.5e-3, 12.4e-3, 13e-3}),
                       .transfers = {1024, 1e-4, 2048, 2e-4},
                       .arena_bytes = 3 << 20,
                       .weight_bytes = 1 << 20,
                       .method = "CUPTI"};
  const std::string kernel = "sm90_fprop_" + std::string(200, 'k');
  for (int i = 0; i < 12; ++i) {
    const Source node{fmt::format("/conv{}", i), "Conv",
                      fmt::format("{}.conv{}", std::string(90, 'm'), i)};
    const Choice choice{"key", "a", {{"a", 1e-3}, {.name = "b", .rejected = "no"}}};
    record.ops.push_back({{.info = {.op = "Conv",
                                    .origin = Origin(node),
                                    .engine = "cudnn eng4_k2=1",
                                    .tensor_cores = true,
                                    .math = Math::Fp16,
                                    .flops = 5e10,
                                    .bytes = 1'000'000,
                                    .engine_choice = choice},
                           .inputs = {x, w},
                           .outputs = {x},
                           .kernels = {kernel, "memset"},
                           .seconds = 1e-3}});
    record.timeline.push_back({i, kernel, i * 1e-3, (i + 1) * 1e-3});
    record.timeline.push_back({i, "memset", i * 1e-3, i * 1e-3 + 1e-6});
  }
  record.ops.push_back({{.info = {.op = "Copy",
                                  .origin = Origin(Source{"/in", "Conv", "in"}),
                                  .note = "Conv needs channels-last"},
                         .inputs = {View::row_major(x.type())},
                         .outputs = {x}}});
  record.findings = {{"/in", "It is copied.", "Store it channels-last.", "layout-copy", {12}}};
  return record;
}

TEST(ProfileReport, FitsTheTerminalAndKeepsWhatMatters) {
  for (const bool training : {false, true}) {
    for (const int width : {80, 100, 120}) {
      ProfileRecord record = gpu_record();
      record.training = training;
      setenv("COLUMNS", std::to_string(width).c_str(), 1);
      const std::string text = profile_report(record, false).text();
      unsetenv("COLUMNS");
      for (const std::string& line : split(text, '\n'))
        EXPECT_LE(display_width(line), width) << line;
      for (const char* part :
           {"12.5 ms", "640", "4.00 MiB", "4.0% under the step", "50% math", "yes",
            "f16[8,64,56,56] nhwc * [64,64,3,3] -> [8,64,56,56]",
            "cudnn eng4, 2 kernels: sm90_fprop_", "f16[8,64,56,56] -> [8,64,56,56] nhwc",
            "Conv needs channels-last", "in: It is copied."}) {
        EXPECT_THAT(text, HasSubstr(part));
      }
    }
  }
}

TEST(ProfileReport, ListsEveryOpOnRequest) {
  EXPECT_THAT(profile_report(gpu_record(), false).text(), Not(HasSubstr(".conv11")));
  EXPECT_THAT(profile_report(gpu_record(), true).text(), HasSubstr(".conv11"));
}

TEST(ProfileReport, DocumentsHoldWhatTheTerminalShowsAndEveryOp) {
  const Report report = profile_report(gpu_record(), false);
  for (const std::string& document : {report.markdown(), report.html()}) {
    for (const char* part : {"4.0% under the step", "Kind", "50% math", "Store it channels-last.",
                             ".conv11", "cuDNN 9", "--tune", "Conv needs channels-last"}) {
      EXPECT_THAT(document, HasSubstr(part));
    }
    EXPECT_LT(document.find("It is copied."), document.find("Roofline"));
    EXPECT_THAT(document, Not(HasSubstr("Phase"))) << "inference has only one";
  }
  EXPECT_THAT(report.html(), HasSubstr("<svg"));
  EXPECT_THAT(report.markdown(), Not(HasSubstr("Timeline")));
  EXPECT_EQ(profile_report(gpu_record(), false, kTerminal).text(), report.text());
}

TEST(ProfileReport, DocumentsShowCommandsAsCode) {
  ProfileRecord record = gpu_record();
  record.findings[0].remedy = "A `b`, then `netlap run '<i>` my_net' --top 5`, or `netlap <c>";
  const Report report = profile_report(record, false);
  EXPECT_THAT(report.html(),
              HasSubstr("A `b`, then <code>netlap run '&lt;i&gt;` my_net' --top 5</code>, or "
                        "`netlap &lt;c&gt;"));
  EXPECT_THAT(
      report.markdown(),
      HasSubstr(R"(A \`b\`, then ``netlap run '<i>` my_net' --top 5``, or \`netlap \<c\>)"));
}

TEST(ProfileReport, AWrapperOfTheWholeModelIsNotItsSlowestModule) {
  ProfileRecord record = gpu_record();
  record.training = true;
  for (size_t i = 0; i < record.ops.size(); ++i) {
    const char* module = i < 6 ? "model.encoder" : "model.head";
    record.ops[i].info.origin = i < 9 ? Origin(Source{"/conv", "Conv", module})
                                      : Origin(Source{"sgd", "", "optimizer"}, Phase::Update);
  }
  EXPECT_THAT(profile_report(record, false).markdown(),
              HasSubstr("the slowest module is model.encoder, with 50.0%"));
}

TEST(ProfileReport, TheAnswerGivesWhatWasTriedInPlaceOfAnEstimate) {
  ProfileRecord record = gpu_record();
  EXPECT_THAT(profile_report(record, false).markdown(), HasSubstr("finding 1 would save"));
  record.tried = {{.change = "--batch 32", .failure = "it is fixed"},
                  {.change = "fc alone", .speedup = 3, .layer_alone = true}};
  EXPECT_THAT(profile_report(record, false).markdown(), HasSubstr("finding 1 would save"));
  record.tried = {{.change = "--layout nchw", .speedup = 1.02, .spread = 1.01},
                  {.change = "--tune on", .speedup = 1.5, .spread = 1.6}};
  EXPECT_THAT(profile_report(record, false).markdown(), HasSubstr("No remedy that was tried"));
  record.tried->push_back({.change = "--batch 32", .per_sample = true, .speedup = 1.25});
  const std::string text = profile_report(record, false).markdown();
  EXPECT_THAT(text, HasSubstr("is --batch 32, which is 1.25x faster for each sample."));
  EXPECT_THAT(text, Not(HasSubstr("would save")));
  record.tried->push_back({.change = "--precision fp16", .speedup = 2, .output_error = 0.9});
  EXPECT_THAT(profile_report(record, false).markdown(), HasSubstr("(output error: 9.0e-01)."));
}

TEST(ProfileReport, AWarningComesBeforeTheTimesThatItDoubts) {
  ProfileRecord record = gpu_record();
  record.device_was_shared = true;
  const std::string page = profile_report(record, false).html();
  EXPECT_LT(page.find("cannot be trusted"), page.find("Samples/s"));
}

TEST(ProfileReport, CsvKeepsItsReleasedColumns) {
  const std::vector<std::string> lines = split(op_csv_sheet(gpu_record()).csv(), '\n');
  EXPECT_EQ(lines[0],
            "#,layer,op,phase,time (ms),share (%),of roofline (%),GFLOP,moved (bytes),"
            "tensor cores,shapes,engine,kernels,note\r");
  EXPECT_THAT(lines[1], HasSubstr(".conv0,Conv,forward,1,8.33333333333333,50,50,1000000,yes,"));
}

TEST(ProfileReport, OpsThatRunSideBySideStayUnderTheRoofline) {
  // Each takes half of the card's arithmetic for a millisecond, and is given half of that time.
  ProfileRecord record = gpu_record();
  record.ops.resize(2);
  record.findings.clear();
  record.timeline = {{0, "a", 0, 1e-3}, {1, "b", 0, 1e-3}};
  for (OpRecord& op : record.ops) op.seconds = 0.5e-3;
  compute_overlaps(record);
  const std::string text = profile_report(record, false).text();
  EXPECT_THAT(text, testing::ContainsRegex("500 us +50.0% +50.0 +1.00 +50% math"));
  EXPECT_THAT(text, HasSubstr("ran for 1.00 ms, beside other ops"));
  EXPECT_EQ(to_json(record)["ops"].items()[0]["running_ms"].number(), 1);
}

TEST(ProfileRecord, ReadsBackWhatItWrites) {
  const std::string text = to_json(gpu_record()).dump();
  const ProfileRecord read = record_from_json(Json::parse(text, "text"));
  EXPECT_EQ(to_json(read).dump(), text);
  EXPECT_EQ(read.ops[0].inputs, gpu_record().ops[0].inputs);
  EXPECT_EQ(read.ops[0].info.engine_choice.candidates[1].rejected, "no");
  EXPECT_DOUBLE_EQ(read.step.median, 12.5e-3);
}

TEST(ProfileRecord, KeepsEachOpsOrigin) {
  ProfileRecord record = gpu_record();
  record.ops[0].info.origin = Origin(Source{"", "Conv", "stem"}, Phase::Backward)
                                  .merged(Origin(Source{"", "Relu"}))
                                  .decided(std::make_shared<Decision>(Decision{{}, 0.75}));
  record.ops[1].info.origin = Origin().in_phase(Phase::Update);
  const std::vector<OpRecord> ops = record_from_json(to_json(record)).ops;
  EXPECT_EQ(ops[0].name(), "Conv");
  EXPECT_EQ(ops[0].layer(), "stem");
  EXPECT_THAT(ops[0].nodes(), testing::ElementsAre("", ""));
  EXPECT_EQ(ops[0].phase(), Phase::Backward);
  EXPECT_EQ(ops[0].useful_share(), 0.75);
  EXPECT_THAT(ops[1].nodes(), testing::IsEmpty());
  EXPECT_EQ(ops[1].phase(), Phase::Update);
}

TEST(ProfileRecord, NeedsOnlyTheFieldsOfTheFirstVersion) {
  const ProfileRecord record = record_from_json(Json::parse(
      R"({"schema": 1, "device": "GPU", "precision": "fp16", "batch": 64, "peak_bytes": 7,
          "step_ms": {"median": 2, "min": 1, "p95": 3}, "ops": [{"name": "a", "op": "Conv", "ms": 2}]})",
      "text"));
  EXPECT_EQ(record.peak_bytes(), 7);
  EXPECT_DOUBLE_EQ(record.op_seconds(), 2e-3);
}

TEST(ProfileRecord, RefusesWhatItCannotTrust) {
  const std::string text = to_json(gpu_record()).dump(false);
  for (const auto& [good, bad] : {std::pair{R"("schema":1)", R"("schema":2)"},
                                  {R"("op":11)", R"("op":13)"},
                                  {R"("rows":[12])", R"("rows":[-1])"},
                                  {R"("strides":[)", R"("strides":[1,)"},
                                  {R"("median":12.5)", R"("median":"fast")"}}) {
    std::string changed = text;
    changed.replace(text.find(good), std::string_view(good).size(), bad);
    EXPECT_THROW(record_from_json(Json::parse(changed, "text")), InputError) << bad;
  }
}

TEST(Trace, GivesOverlappingKernelsTracksOfTheirOwn) {
  ProfileRecord record = gpu_record();
  record.timeline = {{0, "a", 0, 2e-3}, {1, "b", 1e-3, 3e-3}, {2, "c", 2e-3, 4e-3}};
  const Json trace = chrome_trace(record);
  std::vector<int64_t> tracks;
  for (const Json& event : trace["traceEvents"].items()) {
    if (event["ph"].text() != "X") continue;
    tracks.push_back(event["tid"].integer());
    EXPECT_DOUBLE_EQ(event["dur"].number(), 2000);
  }
  EXPECT_THAT(tracks, testing::ElementsAre(0, 1, 0));
}

TEST(Table, ShortenedNamesStayDistinct) {
  Table table({{"module", Align::Left, 24}});
  for (const char* layer : {"1", "10", "11"}) {
    table.add({fmt::format("model.encoder.layers.{}.self_attention.output.dense", layer)});
  }
  const std::vector<std::string> lines = split(table.render(24), '\n');
  EXPECT_EQ(lines[1], "..1.self_at..utput.dense");
  EXPECT_EQ(lines[2], "..10.self_a..utput.dense");
  EXPECT_EQ(lines[3], "..11.self_a..utput.dense");
}

}  // namespace
}  // namespace netlap
