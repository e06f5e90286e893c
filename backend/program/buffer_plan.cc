#include "backend/program/buffer_plan.h"

#include "llvm/ADT/MapVector.h"

namespace partita::backend {
namespace {

constexpr int64_t kAlignment = 256;

struct Buffer {
  const Node* node = nullptr;
  int64_t bytes = 0;
  size_t number = 0;
  int64_t first = INT64_MAX, last = -1;  // The statements that use it.
  int64_t offset = 0;
};

int64_t bytesOf(const Node& node) {
  return roundUp(node.largestStoredCount() * byteWidth(node.type), kAlignment);
}

// In the order of first use.
std::vector<Buffer> findBuffers(const LocalGraph& graph, const Schedule& schedule) {
  llvm::MapVector<const Node*, Buffer> buffers;
  const auto use = [&](const Node* node, int64_t when) {
    Buffer& buffer =
        buffers.try_emplace(node, Buffer{node, bytesOf(*node), buffers.size()}).first->second;
    buffer.first = std::min(buffer.first, when);
    buffer.last = std::max(buffer.last, when);
  };
  for (auto [when, statement] : llvm::enumerate(schedule.statements)) {
    for (const Pointer& pointer : statement.call.pointers) use(pointer.node, when);
  }
  const int64_t end = std::ssize(schedule.statements);
  for (const Output& output : graph.outputs) use(output.node, end);
  // The loop starts the step, so only a running sum lives from one of its turns to the next.
  const int64_t inLoop = std::ranges::count(schedule.statements, true, &Statement::isInLoop);
  for (const Node* node : graph.order) {
    if (node->kind == NodeKind::Accumulate) {
      use(node, 0);
      use(node, inLoop);
    }
    if (const Node* lasting = node->kind == NodeKind::Input ? node : node->faultSlot) {
      use(lasting, 0);
      use(lasting, end);
    }
  }
  const auto all = llvm::make_second_range(buffers);
  return {all.begin(), all.end()};
}

}  // namespace

// The largest buffers go first, each into the lowest gap among those that live when it does.
BufferPlan planBuffers(const LocalGraph& graph, const Schedule& schedule) {
  BufferPlan plan;
  std::vector<Buffer> activations;
  for (const Buffer& buffer : findBuffers(graph, schedule)) {
    if (buffer.node->kind != NodeKind::Weight) {
      activations.push_back(buffer);
      continue;
    }
    plan.weights.push_back(buffer.node);
    plan.offsets[buffer.node] = plan.weightBytes;
    plan.weightBytes += buffer.bytes;
  }
  std::ranges::sort(activations, {},
                    [](const Buffer& buffer) { return std::pair(-buffer.bytes, buffer.number); });
  std::multimap<int64_t, const Buffer*> placed;
  for (Buffer& buffer : activations) {
    for (const auto& [offset, other] : placed) {
      if (offset >= buffer.offset + buffer.bytes) break;
      if (other->last < buffer.first || buffer.last < other->first) continue;
      buffer.offset = std::max(buffer.offset, offset + other->bytes);
    }
    placed.emplace(buffer.offset, &buffer);
    plan.offsets[buffer.node] = buffer.offset;
    plan.activationBytes = std::max(plan.activationBytes, buffer.offset + buffer.bytes);
  }
  return plan;
}

}  // namespace partita::backend
