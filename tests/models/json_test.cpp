#include "models/files/json.h"

#include <gmock/gmock.h>

#include <cmath>

#include "runtime/base/error.h"

namespace netlap {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Json parse(const std::string& text) { return Json::parse(text, "it"); }

TEST(Json, WritesMembersInOrderAndListsOfNumbersOnOneLine) {
  const Json json = Json::object({{"z", std::vector{1, 2}},
                                  {"a", std::vector<std::string>{"\xff\n"}},
                                  {"none", Json::object()},
                                  {"whole", 2.0},
                                  {"nan", NAN}});
  EXPECT_EQ(json.dump(false), R"({"z":[1,2],"a":["�\n"],"none":{},"whole":2,"nan":null})");
  EXPECT_EQ(json.dump(), R"({
  "z": [1,2],
  "a": [
    "�\n"
  ],
  "none": {},
  "whole": 2,
  "nan": null
}
)");
}

TEST(Json, CopiesAndPartsAreIndependentValues) {
  Json whole = parse(R"({"list":[1]})");
  const Json copy = whole;
  Json part = whole["list"];
  part.push(2);
  whole.add("more", whole);
  EXPECT_EQ(copy.dump(false), R"({"list":[1]})");
  EXPECT_EQ(part.dump(false), "[1,2]");
  EXPECT_EQ(whole.dump(false), R"({"list":[1],"more":{"list":[1]}})");
  const Json survivor = parse(R"({"a":["text"]})")["a"].items()[0];
  EXPECT_EQ(survivor.text(), "text");
}

TEST(Json, KeepsDuplicateKeysForReadersToRefuse) {
  const Json json = parse(R"({"a":1,"a":2})");
  EXPECT_EQ(json.members().size(), 2U);
  EXPECT_EQ(json["a"].integer(), 1);
}

TEST(Json, ErrorsSayWhatWasExpectedAndFound) {
  const Json json = parse(R"({"x":1.5,"huge":18446744073709551615,"list":[]})");
  const auto says = [](const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); };
  EXPECT_THAT([&] { json["x"].integer(); }, says("expected a whole number in the JSON, found 1.5"));
  EXPECT_THAT([] { parse("1.0").integer(); }, says("found 1.0"));
  EXPECT_THAT([&] { json["huge"].integer(); }, says("expected a whole number"));
  EXPECT_THAT([&] { json["list"].text(); }, says("expected text in the JSON, found a list"));
  EXPECT_THAT([&] { json["y"]; }, says("lacks the field \"y\""));
  EXPECT_THAT([] { Json().push(1); }, says("expected a list in the JSON, found null"));
  EXPECT_THAT([] { parse("[1,]"); }, says("it is not valid JSON: it goes wrong at byte 4"));
  EXPECT_THAT([] { parse(std::string(65, '[')); }, says("nests deeper than 64"));
  EXPECT_FALSE(json["list"].find("x"));
}

}  // namespace
}  // namespace netlap
