// Keeps the tables of docs/operators.md equal to the code. With FERRULE_UPDATE_DOCS=1 it rewrites them.
#include <gtest/gtest.h>

#include <cstdlib>

#include "onnx/operators.h"
#include "support/files.h"

namespace ferrule::onnx {
namespace {

TEST(Docs, ListEveryOperator) {
  const std::string path = FERRULE_SOURCE_DIR "/docs/operators.md";
  const std::string page(read_file(path).view());
  const size_t marker = page.find("<!-- Generated");
  ASSERT_NE(marker, std::string::npos);
  const std::string current = page.substr(0, page.find('\n', marker) + 1) + operators_markdown();
  if (std::getenv("FERRULE_UPDATE_DOCS") != nullptr) write_file(path, {current});
  EXPECT_EQ(read_file(path).view(), current) << "run test_onnx with FERRULE_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace ferrule::onnx
