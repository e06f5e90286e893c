// The GPU bundle's run.py can fail.

#include <cmath>

#include "tests/base/tensors.h"
#include "tests/cli/command.h"

namespace partita::testing {
namespace {

class BundleRunner : public CommandTest {
 protected:
  // The status for a program that answers `values` where 1, 2 and a padded 3 are expected.
  int statusFor(const std::vector<float>& values) const {
    write("bundle.json", R"({"selftest_ranks": [], "benchmarks": [],
                             "cases": [{"name": "p", "case": "c", "tolerance": 0.01}]})");
    for (const std::string name : {"run.py", "tensors.py"}) {
      write(name, readFile(inSource("tools/gpu_bundle/" + name)));
    }
    write("programs/p/program", "#!/bin/sh\ncp answer.safetensors \"$5\"\n");
    permissions(at("programs/p/program"), std::filesystem::perms::owner_all);
    create_directories(at("cases/c"));
    save("cases/c/inputs.safetensors", "attention_mask", {1, 3}, {1, 1, 0});
    save("cases/c/expected.safetensors", "y", {1, 3, 1}, {1, 2, 3});
    save("answer.safetensors", "y", {1, std::ssize(values), 1}, values);
    const Outcome outcome = Process(at(""), {"python3", "run.py"}).wait();
    EXPECT_EQ(outcome.err, "");
    return outcome.status;
  }

 private:
  void save(const std::string& path, const std::string& name, const Shape& shape,
            const std::vector<float>& values) const {
    writeTensors(at(path), {makeTensor(name, DType::F32, shape, values)});
  }
};

TEST_F(BundleRunner, OnlyPaddedPositionsMayDiffer) {
  EXPECT_EQ(statusFor({1.02, 2, 99}), 0);
  EXPECT_EQ(statusFor({1.04, 2, 3}), 1);
  EXPECT_EQ(statusFor({1, 2, NAN}), 1);
  EXPECT_EQ(statusFor({1, 2}), 1);
}

}  // namespace
}  // namespace partita::testing
