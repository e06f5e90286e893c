#include "backend/graph/row_reader.h"

#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

// A call of the runtime for `user`'s op, whose factors it has.
Node callFor(const Node& user, NodeKind kind, std::vector<Operand> operands, Factors result,
             Factors experts) {
  return {.kind = kind,
          .type = user.type,
          .dims = user.dims,
          .operands = std::move(operands),
          .result = std::move(result),
          .name = user.name,
          .op = user.op,
          .indexed = std::move(experts),
          .isStored = true};
}

// Not shared with others, since it stands for `user`'s own value.
Node* addViewOf(LocalGraph& graph, const Node& user, const Operand& source, const Factors& result) {
  if (source.factors == result && source.node->type == user.type) return source.node;
  return graph.add({.type = user.type,
                    .dims = user.dims,
                    .operands = {source},
                    .result = result,
                    .name = user.name,
                    .function = source.node->type == user.type ? Function::Copy : Function::Cast,
                    .rows = source.node->rows});
}

// The runtime moves floats, and converts only from or to f32.
Operand movable(LocalGraph& graph, const Node& user, const Operand& operand, DType other) {
  const DType type = operand.node->type;
  if (isFloat(type) && (type == other || !isNarrowFloat(type) || !isNarrowFloat(other)))
    return operand;
  return graph.addMap(user, Function::Cast, DType::F32, {operand}, operand.factors);
}

}  // namespace

Factors RowReader::Pairs::ofRows(const Factors& dense) const {
  return ir::joined(ir::joined({bound}, tokens), ir::without(dense, experts));
}

void RowReader::enter(const ir::Piece& piece) {
  scope_ = piece.scope();
  lastDispatch_ = nullptr;
}

// Gives the node a factor for the rows' bound.
RowReader::Pairs RowReader::pairsOf(Node& node, Factors experts, Factors tokens,
                                    const RoutedRows* rows) {
  node.dims.push_back(rows->bound());
  return {std::move(experts), std::move(tokens), static_cast<int>(node.dims.size()) - 1, rows};
}

const RoutedRows* RowReader::rowsOf(const Node& node, const ir::RoutingFactors& factors) {
  const Operand& choices = node.operands.back();
  const Dims experts = ir::pick(node.dims, factors.experts);
  const Dims tokens = ir::pick(node.dims, factors.tokens);
  const ir::Choices read = ir::choicesOf(llvm::cast<ir::RoutingOp>(node.op));
  const RoutedRows*& known = tables_[{scope_, choices.node, read.tokens, experts, tokens}];
  if (known != nullptr) return known;

  Node* faultSlot = graph_.addFaultSlot();
  Node local = callFor(node, NodeKind::TableRow, {choices},
                       ir::joined(factors.tokens, factors.slots), factors.experts);
  local.type = DType::I64;
  local.faultSlot = faultSlot;
  Node* indices = graph_.add(std::move(local));

  RoutedRows& rows = graph_.routedRows.emplace_back(
      RoutedRows{experts, tokens, node.countOf(factors.slots).largest(), read});
  const Routing largest{countOf(tokens).largest(), rows.slots, countOf(experts).largest()};
  Node table = callFor(node, NodeKind::Route, {{indices, indices->result}},
                       {static_cast<int>(node.dims.size())}, factors.experts);
  table.type = DType::I32;
  table.dims.push_back({largest.tableSize()});
  table.name += kTableSuffix;
  table.rows = &rows;
  rows.table = graph_.add(std::move(table));
  return known = &rows;
}

bool RowReader::holdsRows(const Node& user, size_t operand, const Factors& experts,
                          const Factors& tokens, const ir::Choices& choices) const {
  const ir::RoutedValue* routed = routed_.of(user.op->getOperand(operand));
  const Factors& factors = user.operands[operand].factors;
  return routed != nullptr && routed->choices == choices &&
         ir::pick(factors, routed->experts) == experts &&
         ir::pick(factors, routed->tokens) == tokens;
}

Operand RowReader::asRows(const Node& user, size_t operand, const Pairs& pairs) {
  const auto& [node, factors] = user.operands[operand];
  if (holdsRows(user, operand, pairs.experts, pairs.tokens, pairs.rows->choices))
    return {node, pairs.ofRows(factors)};
  Node rows = user;
  rows.type = node->type;
  rows.name += kRowsSuffix;
  return dispatched(rows, {spread(node, user.op->getOperand(operand)), factors}, pairs);
}

// The rows take the type and the name of `user`.
Operand RowReader::dispatched(const Node& user, Operand values, const Pairs& pairs) {
  const Factors result = pairs.ofRows(values.factors);
  Factors places;
  for (const int factor : ir::joined(pairs.experts, pairs.tokens))
    places.push_back(static_cast<int>(llvm::find(values.factors, factor) - values.factors.begin()));
  const std::tuple key(values.node, pairs.rows, places);
  if (lastDispatch_ != nullptr && lastDispatched_ == key && lastDispatch_->type == user.type)
    return {lastDispatch_, result};

  values = movable(graph_, user, values, user.type);
  Node call = callFor(user, NodeKind::Dispatch, {values}, result, pairs.experts);
  if (!isFloat(call.type)) call.type = DType::F32;
  call.rows = pairs.rows;
  lastDispatched_ = key;
  lastDispatch_ = addViewOf(graph_, user, {graph_.add(std::move(call)), result}, result);
  return {lastDispatch_, result};
}

// `user`'s dense result, from its rows.
Node* RowReader::combined(const Node& user, Operand rows, const Pairs& pairs) {
  rows = movable(graph_, user, rows, user.type);
  const Factors experts = ir::common(pairs.experts, user.result);
  const Factors tokens = ir::common(pairs.tokens, user.result);
  const bool startsWithTokens = !tokens.empty() && ir::has(tokens, user.result.front());
  const Factors order =
      ir::joined(startsWithTokens ? ir::joined(tokens, experts) : ir::joined(experts, tokens),
                 ir::common(user.result, rows.factors));
  Node call = callFor(user, NodeKind::Combine, {rows}, order, pairs.experts);
  if (!isFloat(call.type)) call.type = DType::F32;
  return addViewOf(graph_, user, {graph_.add(std::move(call)), order}, user.result);
}

Node* RowReader::spread(Node* node, mlir::Value value) {
  const ir::RoutedValue* routed = routed_.of(value);
  if (routed == nullptr) return node;
  const Factors dense = ir::firstFactors(ir::rankOf(value));
  Node user{.type = node->type,
            .dims = Dims(dense.size()),
            .result = dense,
            .name = node->name,
            .op = value.getDefiningOp()};
  const Pairs pairs = pairsOf(user, routed->experts, routed->tokens, node->rows);
  const Operand rows{node, pairs.ofRows(dense)};
  for (auto [factor, dim] : llvm::zip(rows.factors, node->shape())) user.dims[factor] = dim;
  for (auto [factor, dim] : llvm::zip(pairs.experts, node->rows->experts)) user.dims[factor] = dim;
  return combined(user, rows, pairs);
}

Node* RowReader::addCalls(Node node) {
  const ir::RoutingFactors factors = ir::routingFactorsOf(llvm::cast<ir::RoutingOp>(node.op));
  const RoutedRows* table = rowsOf(node, factors);
  const Pairs pairs = pairsOf(node, factors.experts, factors.tokens, table);
  const Factors ofRows = pairs.ofRows(node.result);
  if (llvm::isa<ir::DispatchOp>(node.op)) {
    const auto& [values, dense] = node.operands[0];
    const Operand rows = dispatched(node, {spread(values, node.op->getOperand(0)), dense}, pairs);
    return addViewOf(graph_, node, rows, ofRows);
  }
  const Operand lhs = asRows(node, 0, pairs);
  auto product = llvm::dyn_cast<ir::GroupedDotOp>(node.op);
  if (!product) return combined(node, lhs, pairs);
  if (product.getGivesWeights()) {
    const Operand rhs = asRows(node, 1, pairs);
    return graph_.add(callFor(node, NodeKind::GroupedDot, {lhs, rhs}, node.result, pairs.experts));
  }
  const Operand weights{spread(node.operands[1].node, product.getRhs()), node.operands[1].factors};
  Node call = callFor(node, NodeKind::GroupedDot, {lhs, weights}, ofRows, pairs.experts);
  call.rows = pairs.rows;
  if (routed_.of(product) != nullptr) return graph_.add(std::move(call));
  call.name += kRowsSuffix;
  return combined(node, {graph_.add(std::move(call)), ofRows}, pairs);
}

void RowReader::fitOperands(Node& node) {
  mlir::Operation* op = node.op;
  const ir::RoutedValue* own = op->getNumResults() == 1 ? routed_.of(op->getResult(0)) : nullptr;
  if (own == nullptr) {
    for (auto [operand, value] : llvm::zip(node.operands, op->getOperands()))
      operand.node = spread(operand.node, value);
    return;
  }
  const Factors experts = ir::pick(node.result, own->experts);
  const Factors tokens = ir::pick(node.result, own->tokens);
  const auto isRows = [&](size_t at) { return holdsRows(node, at, experts, tokens, own->choices); };
  const auto all = llvm::seq(node.operands.size());
  const RoutedRows* rows = node.operands[*llvm::find_if(all, isRows)].node->rows;
  const Pairs pairs = pairsOf(node, experts, tokens, rows);
  for (const size_t at : all) {
    Operand& operand = node.operands[at];
    if (isRows(at) || !ir::common(operand.factors, ir::joined(experts, tokens)).empty()) {
      operand = asRows(node, at, pairs);
    } else {
      operand.node = spread(operand.node, op->getOperand(at));
    }
  }
  node.result = pairs.ofRows(node.result);
  node.rows = rows;
}

}  // namespace partita::backend
