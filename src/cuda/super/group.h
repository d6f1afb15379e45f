// What every form of super kernel starts from: neighbouring steps, and one numbering of all their slots.
#pragma once

#include <span>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

struct GroupView {
  const Program& program;
  const Segment& segment;
  int first = 0;
  int count = 0;

  StepView member(int position) const { return {program, segment, segment.steps[first + position]}; }

  /// Each member's slots and then its packed slot, one member after the other, and last the table.
  int first_slot(int position) const;
  int table_slot() const { return first_slot(count); }

  /// Whether a buffer is written in the group and used nowhere else, so that it need not reach memory.
  bool is_inner(int buffer) const;
  /// Says all that decides what the group computes and which of its results are needed, and no names.
  std::string structure() const;
};

/// Appends a member's arguments to those of a group, with their slots renumbered.
void append_arguments(Candidate& whole, const GroupView& group, int position,
                      std::span<const runtime::Argument> arguments);

bool writes(const Step& step, int buffer);
bool reads(const Step& step, int buffer);

/// What a form is asked for.
struct GroupRequest {
  GroupView group;
  const Target& target;
  std::span<const int64_t> symbols;
  /// The most candidates to return, the most promising first.
  size_t limit = 1;
  /// Unset for a group that the tuner only tries. A form then declines where it expects to lose.
  std::optional<ScopeOptions> marked = std::nullopt;
};

}  // namespace ferrule::cuda
