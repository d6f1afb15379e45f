// Which of a chain's tensors and constants lie in shared memory, and the code that moves them in and out.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "cuda/super/members.h"

namespace ferrule::cuda {

struct ChainRoom {
  int blocks = 1;
  /// The range of each block's shared memory that is free.
  int begin = 0;
  int end = 0;
  int64_t largest_tensor = 0;
  /// Each keeps only its own part of a tensor.
  int slices = 1;
};

class ChainMemory {
 public:
  /// `kernels` is by member. Only what plain members alone use goes to shared memory.
  ChainMemory(const GroupView& group, std::span<const Candidate> kernels, const ChainRoom& room,
              MemberWriter& writer);

  /// As MemberWriter::Redirect, for this member. Constants find their places here.
  std::optional<std::string> redirect(int position, const Parameter& parameter, int slot);

  int tensor_count() const { return static_cast<int>(tensors_.size()); }
  int end() const { return room_.begin; }
  const std::vector<int>& never_written() const { return never_written_; }

  /// Statements.
  const std::string& fetch_constants() const { return fetch_constants_; }
  const std::string& fetch_inputs() const { return fetch_inputs_; }
  const std::string& publish_results() const { return publish_results_; }

 private:
  std::optional<int> reserve(int64_t bytes, int64_t largest);
  void place_tensor(int buffer, int slot);

  const GroupView& group_;
  std::span<const Candidate> kernels_;
  ChainRoom room_;
  MemberWriter& writer_;
  /// By buffer, the code for its address.
  std::map<int, std::string> tensors_;
  std::vector<int> never_written_;
  std::string fetch_constants_;
  std::string fetch_inputs_;
  std::string publish_results_;
};

}  // namespace ferrule::cuda
