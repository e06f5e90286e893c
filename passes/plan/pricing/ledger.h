#pragma once

// The costs of a settled space. Unlike the solver's terms, they count a shared reshard once.

#include "passes/plan/pricing/pricer.h"

namespace partita::passes {

struct Entry {
  const Charge* charge = nullptr;
  Amount amount;
  std::vector<Transfer> transfers;
  double communicationSeconds = 0;  // What kernels do not hide of those.
};

Ends endsOf(Pricer& pricer, const SearchSpace& settled, int value, const Charge& charge);

// One for each of the value's charges.
std::vector<Entry> entriesOf(Pricer& pricer, const StepCharges& step, const SearchSpace& settled,
                             int value);

// The all-reduces inside an op and its gradient.
std::vector<Transfer> transfersWithin(Pricer& pricer, const StepCharges& step,
                                      const SearchSpace& settled, int op);

}  // namespace partita::passes
