#include <gmock/gmock.h>

#include "models/data/manifest_rows.h"
#include "runtime/base/error.h"

namespace netlap {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Manifest, ReadsRowsAsPeopleWriteThem) {
  for (const char* content :
       {"a b.wav\tsay \"hi\", you",
        "\xef\xbb\xbfpath,text\r\n,\r\na b.wav,\"say \"\"hi\"\", you\"\r\n",
        "\"a b.wav\";say \"hi\", you\r", "\n a b.wav | say \"hi\", you \n\n",
        "# notes\nid\tSentence\tpath\t\n7\tsay \"hi\", you\ta b.wav\t", "a b.wav,say \"hi\", you,,",
        "a b.wav\t\tsay \"hi\", you\t", "a b.wav say \"hi\", you",
        "sep=,\nOur clips, by speaker\nfile,text,who\na b.wav,\"say \"\"hi\"\", you\",anna"}) {
    const std::vector<ManifestRow> rows = parse_manifest(content, "m");
    ASSERT_EQ(rows.size(), 1U) << content;
    EXPECT_EQ(rows[0].file, "a b.wav");
    EXPECT_EQ(rows[0].text, "say \"hi\", you");
  }
  EXPECT_EQ(parse_manifest("a.wav, yes, please\nb.wav, no", "m").at(0).text, "yes, please");
  EXPECT_THAT([] { parse_manifest("a.wav,x\n\nb.txt,y", "m"); },
              ThrowsMessage<InputError>(HasSubstr("m, line 3")));
  EXPECT_THROW(parse_manifest("file,size,words\na.wav,3,x", "m"), InputError);
  EXPECT_THROW(parse_manifest("a.m4a,x\nb.wav,y", "m"), InputError);
  EXPECT_THROW(parse_manifest("a.wav\nb.wav,x", "m"), InputError);
}

TEST(Manifest, NamesAColumnThatHasNoTitle) {
  for (const char* content :
       {"a.wav\thello\tanna", "a.wav,hello,anna", "a.wav;hello;anna", "a.wav|hello|anna",
        "a.wav, hello, anna", "a.wav,\"hello, you\",anna", "a.wav,hello, you,anna",
        "a.wav hello\tanna", "a.wav,,anna", "anna\ta.wav\thello", "a.wav\thi\nb.wav\thello\tanna",
        "file\ttext\na.wav\thello\tanna", "file,words\na.wav,hello,anna",
        "file,text,who\na.wav,hello, you,anna", "text,file\nhello,a.wav,anna"}) {
    EXPECT_THAT([&] { parse_manifest(content, "m"); },
                ThrowsMessage<InputError>(HasSubstr("\"anna\" is in an extra column")))
        << content;
  }
}

}  // namespace
}  // namespace netlap
