#include "cuda/super/back_to_back.h"

#include "cuda/super/chained_products.h"
#include "cuda/super/computed_operand.h"
#include "cuda/super/joined_products.h"
#include "cuda/super/patch_kernel.h"
#include "cuda/super/self_attention.h"

namespace ferrule::cuda {

std::vector<Candidate> back_to_back_candidates(const GroupRequest& request) {
  using Family = std::vector<Candidate> (*)(const GroupRequest&);
  const std::vector<Family> families = {patch_candidates,          computed_operand_candidates,
                                        shortcut_candidates,       sibling_candidates,
                                        self_attention_candidates, chained_product_candidates};
  for (const Family family : families) {
    std::vector<Candidate> candidates = family(request);
    for (Candidate& candidate : candidates) candidate.form = SuperForm::BackToBack;
    if (!candidates.empty()) return candidates;
  }
  return {};
}

}  // namespace ferrule::cuda
