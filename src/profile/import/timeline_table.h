// Tables with a row for each launch: the GPU traces of nvprof and nsys, and Ascend's op_summary and
// kernel_details.
#pragma once

#include <map>
#include <memory>

#include "profile/import/builder.h"
#include "profile/import/row.h"

namespace ferrule::profile::importing {

/// When the last kernel of each device starts, in the tables of a file so far.
using LastStarts = std::map<int, int64_t>;

/// Null for a table that holds nothing for a profile.
std::unique_ptr<TableReader> timeline_reader(const Header& header, Builder& builder, LastStarts& last_starts);

/// The events of a name are summed, which a cut name forbids. So if kernels have such names, this turns the
/// events of all kernels into totals.
void keep_cut_kernels_apart(Builder& builder);

}  // namespace ferrule::profile::importing
