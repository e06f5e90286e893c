// With loops, a step's source does not grow with its layers or its stages.

#include "backend/step/passes.h"
#include "backend/step/timeline.h"

namespace partita::backend::step {

#define GEN_PASS_DEF_ROLLLOOPS
#include "backend/step/passes.h.inc"

namespace {

constexpr size_t kLongestPeriod = 512;
// A shorter run reads better as it is. A batched launch is one statement with many offsets.
constexpr size_t kFewestRolledStatements = 8, kFewestRolledOffsets = 128;

// Numbers ops so that two have the same number if they differ only in their labels, and in the
// offsets of their buffers.
class Forms {
 public:
  int of(mlir::Operation* root) {
    std::vector<const void*> form;
    root->walk([&](mlir::Operation* op) {
      form.push_back(op->getName().getAsOpaquePointer());
      for (const mlir::NamedAttribute attribute : op->getAttrDictionary()) {
        if (attribute.getName() == "label" || attribute.getName() == "later_labels") continue;
        form.insert(form.end(), {attribute.getName().getAsOpaquePointer(),
                                 attribute.getValue().getAsOpaquePointer()});
      }
      for (const mlir::Value operand : op->getOperands()) {
        BufferOp buffer = bufferOf(operand);
        auto view = resolve(operand, 0).getDefiningOp<ViewOp>();
        form.insert(form.end(), {buffer.getElementAttr().getAsOpaquePointer(),
                                 buffer.getArenaAttr().getAsOpaquePointer(),
                                 view ? view.getOffsetAttr().getAsOpaquePointer() : nullptr});
      }
    });
    return numbers_.try_emplace(std::move(form), numbers_.size()).first->second;
  }

 private:
  std::map<std::vector<const void*>, int> numbers_;
};

struct Repetition {
  size_t period = 1;
  size_t turns = 1;

  size_t length() const { return period * turns; }
};

// The longest that starts with the first.
Repetition findRepetition(llvm::ArrayRef<int> forms) {
  Repetition best;
  for (size_t period = 1; period <= std::min(kLongestPeriod, forms.size() / 2); ++period) {
    size_t end = period;
    while (end < forms.size() && forms[end] == forms[end - period]) ++end;
    const Repetition found{period, end / period};
    if (found.turns > 1 && found.length() > best.length()) best = found;
  }
  return best;
}

bool isWorthRolling(llvm::ArrayRef<Statement> statements) {
  if (statements.size() >= kFewestRolledStatements) return true;
  size_t offsets = statements.size();
  for (const Statement statement : statements) offsets += accessesOf(statement).size();
  return offsets >= kFewestRolledOffsets;
}

// The first turn becomes the loop's body.
void roll(llvm::ArrayRef<Statement> statements, const Repetition& repetition) {
  std::vector<Statement> all;
  for (const Statement statement : statements) {
    statement->walk([&](Statement each) { all.push_back(each); });
  }
  mlir::OpBuilder builder(statements.front());
  auto repeat =
      RepeatOp::create(builder, statements.front()->getLoc(), repetition.turns, mlir::ValueRange());
  mlir::Block& body = repeat.getRegion().emplaceBlock();
  // Operands that are the same buffer in every turn share an argument.
  std::map<std::vector<void*>, mlir::Value> arguments;
  std::vector<std::vector<mlir::Value>> byTurn(repetition.turns);
  const size_t inTurn = all.size() / repetition.turns;
  for (size_t at = 0; at < inTurn; ++at) {
    std::vector<mlir::Attribute> labels;
    for (size_t later = at + inTurn; later < all.size(); later += inTurn) {
      labels.push_back(builder.getStringAttr(all[later].getLabel()));
    }
    all[at].setLaterLabelsAttr(builder.getArrayAttr(labels));
    for (mlir::OpOperand& operand : all[at]->getOpOperands()) {
      std::vector<void*> buffers;
      for (size_t each = at; each < all.size(); each += inTurn) {
        buffers.push_back(all[each]->getOperand(operand.getOperandNumber()).getAsOpaquePointer());
      }
      if (llvm::all_equal(buffers)) continue;
      mlir::Value& argument = arguments[buffers];
      if (!argument) {
        argument = body.addArgument(operand.get().getType(), repeat.getLoc());
        for (auto [turn, buffer] : llvm::zip(byTurn, buffers)) {
          turn.push_back(mlir::Value::getFromOpaquePointer(buffer));
        }
      }
      operand.set(argument);
    }
  }
  std::vector<mlir::Value> operands;
  for (const std::vector<mlir::Value>& turn : byTurn) llvm::append_range(operands, turn);
  repeat->setOperands(operands);
  for (const Statement first : statements.take_front(repetition.period)) {
    first->moveBefore(&body, body.end());
  }
  for (const Statement later : statements.drop_front(repetition.period)) later->erase();
}

void rollLoops(llvm::ArrayRef<Statement> run, Forms& forms) {
  std::vector<int> numbers;
  for (const Statement statement : run) numbers.push_back(forms.of(statement));
  for (size_t first = 0; first < run.size();) {
    const Repetition repetition = findRepetition(llvm::ArrayRef(numbers).drop_front(first));
    const llvm::ArrayRef<Statement> statements = run.slice(first, repetition.length());
    const bool rolls = repetition.turns > 1 && isWorthRolling(statements);
    if (rolls) roll(statements, repetition);
    first += rolls ? repetition.length() : 1;
  }
}

void markEqualPieces(ProgramOp program, Forms& forms) {
  std::map<std::pair<Phase, std::vector<int>>, int64_t> firsts;
  for (auto [piece, op] : piecesOf(program)) {
    std::vector<int> numbers;
    for (mlir::Operation& each : *op.getBody()) {
      if (auto repeat = llvm::dyn_cast<RepeatOp>(each)) {
        // Its own operands depend on which buffers happen to be the same.
        numbers.push_back(-1 - static_cast<int>(repeat.getTurns()));
        for (mlir::Operation& inner : *repeat.getBody()) numbers.push_back(forms.of(&inner));
        numbers.push_back(-1);
      } else if (llvm::isa<Statement>(each)) {
        numbers.push_back(forms.of(&each));
      }
    }
    const auto [first, isNew] = firsts.try_emplace({op.getPhase(), numbers}, piece.index);
    if (!isNew) op.setSameAs(first->second);
  }
}

struct RollLoops : impl::RollLoopsBase<RollLoops> {
  void runOn(ProgramOp program) override {
    Forms forms;
    for (const std::vector<Statement>& run : runsOf(program)) rollLoops(run, forms);
    markEqualPieces(program, forms);
  }
};

}  // namespace
}  // namespace partita::backend::step
