#include "graph/tune/saved_choices.h"

#include <gmock/gmock.h>

#include "runtime/base/error.h"
#include "runtime/base/notice.h"

namespace netlap {
namespace {

using testing::HasSubstr;

const std::map<std::string, std::string> kWinners = {
    {"region Conv: f16[8,3,9,9] [direct gemm] tf32", "gemm"}, {"Conv: f16[8,3,9,9]", "plain"}};

TEST(SavedChoices, HoldWhenALaterVersionOffersMoreCandidates) {
  SavedChoices saved(kWinners);
  EXPECT_EQ(saved.find("region Conv: f16[8,3,9,9] [direct gemm new] tf32", {}), "gemm");
  EXPECT_EQ(saved.find("region Conv: f16[8,3,9,9] [direct gemm]", {}), std::nullopt);
}

TEST(SavedChoices, ThatLackSomeWorkGiveANoticeAndThatLackAllAnError) {
  std::string heard;
  set_listener({.notice = [&](const std::string& text) { heard += text; }});
  SavedChoices saved(kWinners);
  saved.find("Conv: f16[8,3,9,9]", {});
  EXPECT_EQ(saved.find("Chained(Conv as input 0 of Fused): f16[8,3,9,9]", {}), std::nullopt);
  saved.expect_fit();
  EXPECT_EQ(heard, "");
  saved.find("AttentionGrad: f16[8,2,64,64]", {});
  saved.expect_fit();
  EXPECT_THAT(heard, HasSubstr("lack 1 of this plan's 2"));
  set_listener({});

  saved.forget_questions();
  saved.find("Conv: f16[4,3,9,9]", {});
  EXPECT_THAT([&] { saved.expect_fit(); },
              testing::ThrowsMessage<InputError>(HasSubstr("none for Conv: f16[4,3,9,9]")));
}

}  // namespace
}  // namespace netlap
