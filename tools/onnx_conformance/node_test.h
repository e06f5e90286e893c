#pragma once

// A folder of ONNX's node tests: model.onnx, and test_data_set_0 with input_N.pb and output_N.pb.

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/tensors/tensor_file.h"

namespace partita::conformance {

// The model's bytes, with these inputs as initializers that hold the test's values.
std::string modelWithConstants(const std::filesystem::path& test,
                               const std::set<std::string>& inputs);

// Under the model's names. Only for a model that Partita imports, whose ports are plain tensors.
std::vector<HostTensor> inputsOf(const std::filesystem::path& test);
std::vector<HostTensor> outputsOf(const std::filesystem::path& test);

}  // namespace partita::conformance
