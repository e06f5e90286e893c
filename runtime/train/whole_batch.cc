#include "runtime/train/whole_batch.h"

#include "base/support/text.h"

namespace partita::runtime {

MatchedInputs matchWholeBatch(const Manifest& manifest, const BatchFormat& format,
                              const std::vector<LentTensor>& given) {
  if (format.training().loss == Loss::Output) {
    return matchInputs(manifest, given, /*needsSettings=*/false);
  }
  MatchedInputs matched;
  std::vector<HostTensor> copies;
  for (const LentTensor& tensor : given) {
    copies.push_back(tensor.copy());
    if (!format.find(tensor.name)) matched.extras.push_back(tensor.name);
  }
  Examples examples = format.bind(std::move(copies));
  if (format.countOf(examples) != format.examplesPerStep()) {
    refuse(printable(examples[0].name), " has ", examples[0].shape[0], " rows, but a step takes ",
           format.columns()[0].input.tensor.shape[0]);
  }
  for (HostTensor& column : examples) {
    matched.tensors.emplace_back(matched.made.emplace_back(std::move(column)));
  }
  return matched;
}

}  // namespace partita::runtime
