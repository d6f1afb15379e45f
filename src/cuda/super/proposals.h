// The groups of a segment that become super kernels, or are tried as such.
#pragma once

#include <string>
#include <vector>

#include "cuda/candidates.h"
#include "cuda/super/group.h"

namespace ferrule::cuda {

struct Proposal {
  int first = 0;
  int count = 0;
  SuperForm form = SuperForm::Any;
  /// Null for a group that is only tried.
  const Scope* scope = nullptr;
  /// Why it is apart from an earlier piece of its scope.
  std::vector<std::string> notes = {};
};

/// The segment's scopes, split where one launch cannot hold them. Throws if a strict one has to split.
std::vector<Proposal> marked_groups(const Segment& segment, size_t symbol_count);

/// Runs of unmarked steps that some form may speed up at these sizes. They overlap.
std::vector<Proposal> promising_groups(const Segment& segment, std::span<const int64_t> symbols);

/// Those of the form, or of all forms with the most promising first. `tuned` is by member, or empty.
std::vector<Candidate> group_candidates(const GroupRequest& request, SuperForm form,
                                        std::span<const CandidateList* const> tuned = {});

}  // namespace ferrule::cuda
