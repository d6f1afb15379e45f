// Tables with a row for each name: those of nsys, nvprof, trtexec and Ascend, and any that looks like them.
#pragma once

#include <map>
#include <memory>

#include "profile/import/builder.h"
#include "profile/import/row.h"

namespace ferrule::profile::importing {

/// What the title above a table says that it holds.
enum class Topic : uint8_t { Unknown, Kernels, Api, Ranges, Layers, Migrations, Other };

/// The summary tables of one file, which may repeat or complete each other.
class SummaryTables {
 public:
  explicit SummaryTables(Builder& builder) : builder_(builder) {}

  /// Null for a table that holds nothing for a profile. `process` tells apart the tables of one run.
  std::unique_ptr<TableReader> open(const Header& header, Topic topic, std::string_view process,
                                    int64_t line);
  /// Joins the sizes of copies to their times.
  void finish();

 private:
  class Reader;
  struct Origin {
    int64_t line = 0;
    std::string columns;
    std::string process;
  };

  struct Kernels {
    /// Of their first table.
    int64_t line = 0;
    Number percent = 0;
  };

  Builder& builder_;
  /// By process.
  std::map<std::string, Kernels> kernels_;
  /// The table that first gave rows of a kind.
  std::map<Kind, Origin> origins_;
  std::map<std::tuple<Kind, std::string, std::string>, int64_t> table_of_name_;
  std::map<std::string, Total> sizes_;
};

}  // namespace ferrule::profile::importing
