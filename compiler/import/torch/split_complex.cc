#include "compiler/import/torch/split_complex.h"

#include "base/support/text.h"
#include "compiler/import/torch/ops/complex.h"
#include "compiler/import/torch/supported_ops.h"

namespace partita::torch_import {
namespace {

using Kind = Operand::Kind;
using Arguments = decltype(Node::arguments);

Operand tensorNamed(std::string name) { return {.kind = Kind::Tensor, .text = std::move(name)}; }

// Whether the op treats both parts alike and apart.
bool isLinear(const Node& node, const Treatment& treatment) {
  if (treatment.kind == Treatment::Kind::View) {
    return !treatment.view->seesMemory && node.op.overload != "dtype" &&
           !isAmong(treatment.name, {"conj", "_conj", "mH", "adjoint", "matrix_H"});
  }
  if (treatment.name == "where") return node.op.overload == "self";
  if (treatment.name == "pad") return node.find("value") == nullptr;
  return node.find("out") == nullptr && isAmong(treatment.name, {"_to_copy",
                                                                 "cat",
                                                                 "clone",
                                                                 "concat",
                                                                 "copy",
                                                                 "cumsum",
                                                                 "empty",
                                                                 "empty_like",
                                                                 "flip",
                                                                 "gather",
                                                                 "index",
                                                                 "index_put",
                                                                 "index_select",
                                                                 "lift_fresh_copy",
                                                                 "mean",
                                                                 "neg",
                                                                 "new_empty",
                                                                 "new_zeros",
                                                                 "repeat",
                                                                 "repeat_interleave",
                                                                 "roll",
                                                                 "select_scatter",
                                                                 "slice_scatter",
                                                                 "stack",
                                                                 "sum",
                                                                 "tile",
                                                                 "to",
                                                                 "tril",
                                                                 "triu",
                                                                 "type_as",
                                                                 "zero",
                                                                 "zeros",
                                                                 "zeros_like"});
}

// The two factors of a product, or nothing.
std::vector<Operand*> factorsOf(Node& node) {
  std::vector<Operand*> factors;
  if (node.op.space != "aten" || !isAmong(node.op.name, {"matmul", "mm", "bmm", "mv", "einsum"}))
    return {};
  for (auto& [name, operand] : node.arguments) {
    if (operand.kind == Kind::Tensor) factors.push_back(&operand);
    for (Operand& item : operand.items) {
      if (item.kind == Kind::Tensor) factors.push_back(&item);
    }
  }
  return factors.size() == 2 ? factors : std::vector<Operand*>();
}

class Splitter {
 public:
  explicit Splitter(Graph& graph) : graph_(graph) {
    for (auto& [name, type] : graph.tensors) {
      if (!isComplexType(type.scalarType)) continue;
      type.scalarType = partTypeOf(type.scalarType);
      type.wasComplex = true;
      complex_.insert(name);
    }
    for (const std::string& name : complex_) graph.tensors[name + kImaginary] = graph.tensors[name];
    nodes_.swap(graph.nodes);
  }

  bool isComplex(const Operand& operand) const {
    return operand.kind == Kind::Complex ||
           (operand.kind == Kind::Tensor && complex_.contains(operand.text)) ||
           llvm::any_of(operand.items, [&](const Operand& item) { return isComplex(item); });
  }

  void takeAsPairs(Operand& input) {
    const Operand pairs = tensorNamed(input.text + ".pairs");
    graph_.tensors[pairs.text] = asPairs(graph_.typeOf(input.text));
    emit({}, "view_as_complex", {{"self", pairs}}, bothParts({input}));
    input = pairs;
  }

  std::vector<Operand> bothParts(const std::vector<Operand>& operands) const {
    std::vector<Operand> parts;
    for (const Operand& operand : operands) {
      parts.push_back(operand);
      if (operand.kind == Kind::List) {
        parts.back().items = bothParts(operand.items);
      } else if (operand.kind == Kind::Tensor && isComplex(operand)) {
        parts.push_back(tensorNamed(operand.text + kImaginary));
      }
    }
    return parts;
  }

  void run() {
    for (Node& node : nodes_) split(std::move(node));
  }

 private:
  void emit(Node origin, const std::string& op, Arguments arguments, std::vector<Operand> results) {
    origin.op = {"aten", op, "default"};
    origin.arguments = std::move(arguments);
    origin.results = std::move(results);
    origin.isComplex = false;
    graph_.nodes.push_back(std::move(origin));
  }

  Operand freshLike(const Operand& tensor) {
    const std::string name = concat(tensor.text, ".", graph_.tensors.size());
    graph_.tensors[name] = graph_.typeOf(tensor.text);
    return tensorNamed(name);
  }

  Operand imaginaryOf(const Node& node, Operand operand) {
    for (Operand& item : operand.items) item = imaginaryOf(node, item);
    if (operand.kind != Kind::Tensor) return operand;
    if (isComplex(operand)) return tensorNamed(operand.text + kImaginary);
    Operand zeros = freshLike(operand);
    emit(node, "zeros_like", {{"self", operand}}, {zeros});
    return zeros;
  }

  void split(Node node) {
    bool takes = false;
    for (auto& [name, operand] : node.arguments) {
      takes |= isComplex(operand);
      if (operand.kind == Kind::Type) operand.integer = partTypeOf(operand.integer);
      if (operand.graph) operand.graph = splitRegion(*operand.graph);
    }
    const bool gives =
        llvm::any_of(node.results, [&](const Operand& one) { return isComplex(one); });
    const Treatment treatment = treatmentOf(node.op);
    if ((!takes && !gives) || treatment.kind == Treatment::Kind::Assertion ||
        node.op.name.starts_with("sym_")) {
      graph_.nodes.push_back(std::move(node));
    } else if (treatment.kind == Treatment::Kind::Region) {
      splitOperandsOfRegion(std::move(node));
    } else if (isLinear(node, treatment) && !node.arguments.empty()) {
      splitLinear(std::move(node), treatment, gives);
    } else if (!factorsOf(node).empty() && node.results.size() == 1) {
      splitProduct(node);
    } else {
      splitOther(std::move(node), treatment);
    }
  }

  static std::shared_ptr<Graph> splitRegion(const Graph& region) {
    auto graph = std::make_shared<Graph>(region);
    Splitter splitter(*graph);
    splitter.run();
    graph->inputs = splitter.bothParts(graph->inputs);
    graph->outputs = splitter.bothParts(graph->outputs);
    return graph;
  }

  void splitOperandsOfRegion(Node node) {
    for (const auto& [name, operand] : std::exchange(node.arguments, {})) {
      for (Operand& part : bothParts({operand})) node.arguments.emplace_back(name, std::move(part));
    }
    node.results = bothParts(node.results);
    graph_.nodes.push_back(std::move(node));
  }

  void splitLinear(Node node, const Treatment& treatment, bool givesComplex) {
    Operand& first = node.arguments.front().second;
    if (treatment.name == "view_as_complex") {
      node.results = bothParts(node.results);
      return graph_.nodes.push_back(std::move(node));
    }
    if (treatment.name == "imag") first = imaginaryOf(node, first);
    // Between real and complex a cast copies, though the parts' types are now the same.
    if (isAmong(treatment.name, {"to", "type_as"}) && isComplex(first) != givesComplex) {
      node.op.name = "_to_copy";
    }
    if (!givesComplex) {
      // Other types take the real part, but a flag depends on both.
      node.isComplex = llvm::any_of(node.results, [&](const Operand& result) {
        return graph_.typeOf(result.text).scalarType == kBoolType;
      });
      return graph_.nodes.push_back(std::move(node));
    }
    Node imaginary = node;
    for (auto& [name, operand] : imaginary.arguments) {
      if (isAmong(name, {"self", "other", "src", "tensors", "values", "A"})) {
        operand = imaginaryOf(node, operand);
      }
    }
    for (Operand& result : imaginary.results) result.text += kImaginary;
    graph_.nodes.push_back(std::move(node));
    graph_.nodes.push_back(std::move(imaginary));
  }

  void splitProduct(const Node& node) {
    const Operand& result = node.results.front();
    const auto product = [&](bool isFirstImaginary, bool isSecondImaginary) {
      Node part = node;
      const std::vector<Operand*> factors = factorsOf(part);
      if (isFirstImaginary) *factors[0] = imaginaryOf(node, *factors[0]);
      if (isSecondImaginary) *factors[1] = imaginaryOf(node, *factors[1]);
      part.results = {freshLike(result)};
      return graph_.nodes.emplace_back(std::move(part)).results.front();
    };
    emit(node, "sub", {{"self", product(false, false)}, {"other", product(true, true)}}, {result});
    emit(node, "add", {{"self", product(false, true)}, {"other", product(true, false)}},
         {tensorNamed(result.text + kImaginary)});
  }

  void splitOther(Node node, const Treatment& treatment) {
    Arguments imaginary;
    for (auto& [name, operand] : node.arguments) {
      if (operand.kind == Kind::Complex) {
        imaginary.emplace_back(name + kImaginary, operand.items[1]);
        operand = Operand(operand.items[0]);
      } else if (operand.kind == Kind::Tensor && isComplex(operand)) {
        imaginary.emplace_back(name + kImaginary, imaginaryOf(node, operand));
      }
    }
    llvm::append_range(node.arguments, imaginary);
    node.results = bothParts(node.results);
    node.isComplex = true;
    if (!treatment.isInPlace || node.arguments.empty() || node.results.size() != 2) {
      return graph_.nodes.push_back(std::move(node));
    }
    const Operand target = node.arguments.front().second;
    const std::vector<Operand> results = node.results;
    node.op.name = treatment.name;
    node.results = {freshLike(results[0]), freshLike(results[1])};
    graph_.nodes.push_back(node);
    emit(node, "copy_", {{"self", target}, {"src", node.results[0]}}, {results[0]});
    emit(node, "copy_", {{"self", imaginaryOf(node, target)}, {"src", node.results[1]}},
         {results[1]});
  }

  Graph& graph_;
  std::vector<Node> nodes_;
  std::set<std::string> complex_;
};

}  // namespace

void splitComplexNumbers(Program& program) {
  constexpr const char* kAdvice = " is complex; pass it through torch.view_as_real";
  Splitter splitter(program.graph);
  for (auto [input, role] : llvm::zip(program.graph.inputs, program.inputs)) {
    if (input.kind != Kind::Tensor || !splitter.isComplex(input)) continue;
    if (role.kind == InputRole::Kind::User) refuse("the input ", printable(input.text), kAdvice);
    splitter.takeAsPairs(input);
  }
  for (const Operand& output : program.graph.outputs) {
    if (splitter.isComplex(output)) refuse("the output ", printable(output.text), kAdvice);
  }
  splitter.run();
}

}  // namespace partita::torch_import
