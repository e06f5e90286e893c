#include "ir/pass/guarded_pass.h"

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/dialect/types.h"
#include "passes/patterns.h"
#include "tests/support/graphs.h"

namespace partita::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Property;
using ::testing::Throws;
using Action = std::function<void(mlir::ModuleOp)>;

class ActingPass : public mlir::PassWrapper<ActingPass, passes::GuardedPass> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ActingPass)

  explicit ActingPass(Action action) : action_(std::move(action)) {}
  llvm::StringRef getArgument() const override { return "acting"; }
  void run(mlir::ModuleOp graph) override { action_(graph); }

 private:
  Action action_;
};

void act(const std::vector<Action>& actions,
         passes::Verifying verifying = passes::Verifying::AfterEach) {
  Graph graph;
  const mlir::Value x = graph.builder.input("x", {4}, DType::F32);
  graph.builder.output("y", graph.builder.elementwise(ir::Function::Neg, {x}), DType::F32);
  passes::PassList list;
  for (const Action& action : actions)
    list.emplace_back([&] { return std::make_unique<ActingPass>(action); });
  passes::runPasses(graph.module, list, verifying);
}

auto throwsErrorOf(Error::Kind kind, const std::string& text) {
  return Throws<Error>(
      AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(text))));
}

TEST(RunPasses, ThrowsWhatAPassThrewAndRunsNoLaterOne) {
  const Action later = [](mlir::ModuleOp) { ADD_FAILURE(); };
  for (const Error::Kind kind : {Error::Kind::Refused, Error::Kind::Failed}) {
    const Action throwing = [&](mlir::ModuleOp) { throw Error(kind, "the cause"); };
    EXPECT_THAT([&] { act({throwing, later}); }, throwsErrorOf(kind, "the cause"));
  }
  EXPECT_THROW(act({[](mlir::ModuleOp) { throw std::bad_alloc(); }}), std::bad_alloc);
}

TEST(RunPasses, ThrowsWhatAPatternThrewAndOffersItNoOtherOp) {
  int offers = 0;
  const auto pattern = [&](ir::DeclaredOp op, mlir::PatternRewriter&) -> mlir::LogicalResult {
    ++offers;
    refuse("not ", op.getLabel().str());
  };
  const Action rewriting = [&](mlir::ModuleOp graph) {
    passes::applyTo<ir::DeclaredOp>(graph, pattern);
  };
  EXPECT_THAT([&] { act({rewriting}); }, throwsErrorOf(Error::Kind::Refused, "not x"));
  EXPECT_EQ(offers, 1);
}

TEST(RunPasses, AGraphThatAPassBreaksIsAFailure) {
  const Action breaking = [](mlir::ModuleOp graph) {
    mlir::Value negated = *ir::bodyOf(graph).getOps<ir::ElementwiseOp>().begin();
    negated.setType(ir::tensorType(graph.getContext(), DType::F32, {5}));
  };
  EXPECT_THAT([&] { act({breaking}); },
              throwsErrorOf(Error::Kind::Failed, "internal error after acting"));
  EXPECT_THAT([&] { act({breaking}, passes::Verifying::AtEnd); },
              throwsErrorOf(Error::Kind::Failed, "internal error"));
}

}  // namespace
}  // namespace partita::testing
