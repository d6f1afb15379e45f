#include "support/text.h"

#include <gtest/gtest.h>

namespace ferrule {
namespace {

TEST(Text, PrintableEscapesOnlyWhatCanHarm) {
  EXPECT_EQ(printable("größe/層:0 😀"), "größe/層:0 😀");
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xff\xc3"), "\\xff\\xc3");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");           // A control character of two bytes.
  EXPECT_EQ(printable("\xc1\x81"), "\\xc1\\x81");           // An overlong "A".
  EXPECT_EQ(printable("\xed\xa0\x80"), "\\xed\\xa0\\x80");  // A surrogate.
}

TEST(Text, MessagesStayShort) {
  EXPECT_LT(in_quotes(std::string(100000, 'x')).size(), 400);
  EXPECT_EQ(quoted_list(std::vector<std::string>{"a", "b", "c"}), "'a', 'b' and 'c'");
  EXPECT_TRUE(quoted_list(std::vector<std::string>(20, "a")).ends_with("'a' and 12 more"));
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(3 << 19), "1.5 MiB");
}

TEST(Text, Globs) {
  EXPECT_TRUE(glob_matches("/layer?/*/Conv", "/layer1/a/b/Conv"));
  EXPECT_TRUE(glob_matches("*", ""));
  EXPECT_TRUE(glob_matches("a[0]", "a[0]"));
  EXPECT_FALSE(glob_matches("Conv", "Conv_1"));
  EXPECT_FALSE(glob_matches("?", ""));
  EXPECT_FALSE(glob_matches("*a*a*a*a*a*a*a*a*a*a*b", std::string(1000, 'a')));
  EXPECT_TRUE(glob_matches(glob_for("a*b?\\"), "a*b?\\"));
  EXPECT_FALSE(glob_matches(glob_for("a*b?"), "axbx"));
}

}  // namespace
}  // namespace ferrule
