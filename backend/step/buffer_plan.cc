#include "backend/step/buffer_plan.h"

#include "llvm/ADT/MapVector.h"

#include "base/schedules/pipeline_schedule.h"

namespace partita::backend {
namespace {

using Kind = ir::Piece::Kind;

struct Buffer {
  const Node* node = nullptr;
  int64_t bytes = 0;
  size_t number = 0;
  int64_t first = INT64_MAX, last = -1;  // The statements that use it.
  bool outlivesMicrobatch = false;
  int64_t offset = 0;
};

int64_t bytesOf(const Node& node) {
  return roundUp(node.largestStoredCount() * byteWidth(node.type), kBufferAlignment);
}

// In the order of first use.
std::vector<Buffer> findBuffers(const StageNodes& stage, const Statements& statements,
                                const std::vector<const Node*>& inputs) {
  llvm::MapVector<const Node*, Buffer> buffers;
  const auto use = [&](const Node* node, int64_t when) -> Buffer& {
    Buffer& buffer =
        buffers.try_emplace(node, Buffer{node, bytesOf(*node), buffers.size()}).first->second;
    buffer.first = std::min(buffer.first, when);
    buffer.last = std::max(buffer.last, when);
    return buffer;
  };
  const auto keep = [&](const Node* node, int64_t until) {
    use(node, 0);
    use(node, until).outlivesMicrobatch = true;
  };
  for (auto [when, statement] : llvm::enumerate(statements)) {
    for (const Pointer& pointer : statement.call.pointers) use(pointer.node, when);
  }
  const int64_t end = std::ssize(statements);
  for (const Output& output : stage.outputs) use(output.node, end);
  for (const Node* input : inputs) keep(input, end);
  // The loop starts the step, so only sums and stacks live from one of its turns to the next.
  const int64_t inLoop = std::ranges::count(statements, true, &Statement::isInLoop);
  for (const Node* node : stage.nodes) {
    if (node->kind == NodeKind::Accumulate || node->kind == NodeKind::Stack) keep(node, inLoop);
    if (node->faultSlot != nullptr) keep(node->faultSlot, end);
  }
  const auto all = llvm::make_second_range(buffers);
  return {all.begin(), all.end()};
}

// A stage holds the inputs that it reads, and the first also those that none reads.
void findInputs(const Stages& stages, const Schedule& schedule, std::vector<BufferPlan>& plans) {
  llvm::DenseMap<const Node*, std::set<size_t>> readers;
  for (auto [stage, statements] : llvm::enumerate(schedule.stages)) {
    for (const Statement& statement : statements) {
      for (const Pointer& pointer : statement.call.pointers) {
        if (pointer.node->kind == NodeKind::Input) readers[pointer.node].insert(stage);
      }
    }
  }
  for (const Node* node : stages.each.front().nodes) {
    if (node->kind != NodeKind::Input) continue;
    for (const size_t stage : readers.try_emplace(node, std::set<size_t>{0}).first->second) {
      plans[stage].inputs.push_back(node);
    }
  }
}

// The largest buffers go first, each into the lowest gap among those that live when it does.
void share(std::vector<Buffer> buffers, BufferPlan& plan) {
  std::ranges::sort(buffers, {},
                    [](const Buffer& buffer) { return std::pair(-buffer.bytes, buffer.number); });
  // By offset. A deep model scans this for each of very many buffers, so it is one plain array.
  struct Placed {
    int64_t offset, end, first, last;
  };
  std::vector<Placed> placed;
  std::map<int64_t, int64_t> changes;
  for (const Buffer& buffer : buffers) {
    changes[buffer.first] += buffer.bytes;
    changes[buffer.last + 1] -= buffer.bytes;
  }
  int64_t live = 0;
  for (const auto& [when, bytes] : changes) {
    plan.livePeakBytes = std::max(plan.livePeakBytes, live += bytes);
  }
  for (Buffer& buffer : buffers) {
    int64_t offset = 0;
    for (const Placed& other : placed) {
      if (other.offset >= offset + buffer.bytes) break;
      if (other.last < buffer.first || buffer.last < other.first) continue;
      offset = std::max(offset, other.end);
    }
    buffer.offset = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::offset),
                  {offset, offset + buffer.bytes, buffer.first, buffer.last});
    plan.places[buffer.node] = {Region::Activations, buffer.offset};
    plan.activationBytes = std::max(plan.activationBytes, buffer.offset + buffer.bytes);
  }
}

// A result takes the memory of an operand that nothing reads afterwards, if its kernel allows.
void shareWithOperands(std::vector<Buffer> buffers, const Statements& statements,
                       BufferPlan& plan) {
  llvm::DenseMap<const Node*, Buffer*> bufferOf;
  for (Buffer& buffer : buffers) {
    if (!buffer.outlivesMicrobatch) bufferOf[buffer.node] = &buffer;
  }
  llvm::MapVector<const Node*, const Node*> hosts;
  for (auto [when, statement] : llvm::enumerate(statements)) {
    for (const auto& [result, operand] : statement.overwrites) {
      Buffer *guest = bufferOf.lookup(result), *host = bufferOf.lookup(operand);
      if (guest == nullptr || host == nullptr || hosts.contains(result) || guest->first != when ||
          host->last != when)
        continue;
      host->last = guest->last;
      hosts[result] = host->node;
      plan.overwriters.insert(result);
      bufferOf[result] = host;
      bufferOf.erase(operand);
    }
  }
  std::erase_if(buffers, [&](const Buffer& buffer) { return hosts.contains(buffer.node); });
  share(std::move(buffers), plan);
  for (const auto& [guest, host] : hosts) plan.places[guest] = Place(plan.places.at(host));
}

// Appends the chunk's messages and slots to the arena.
void placeChunk(const Stages& stages, int64_t chunk, const ChunkSlots& slots,
                const std::vector<const Node*>& saved, BufferPlan& plan) {
  const auto describe = [&](const ir::Piece& sender, int64_t count) {
    const int64_t bytes = stages.messageOf(sender).bytes;
    return MessageBuffer{0, bytes, count, roundUp(bytes, kBufferAlignment)};
  };
  ChunkBuffers& buffers = plan.chunks.emplace_back(
      ChunkBuffers{describe({Kind::Forward, chunk - 1}, slots.activations),
                   describe({Kind::Backward, chunk + 1}, std::max<int64_t>(slots.gradients, 1)),
                   describe({Kind::Forward, chunk}, 1), describe({Kind::Backward, chunk}, 1)});
  for (const Node* node : saved) {
    plan.places[node] = {Region::Slot, buffers.slot.stride};
    buffers.slot.stride += bytesOf(*node);
  }
  for (MessageBuffer* ring :
       {&buffers.slot, &buffers.returned, &buffers.forwardOut, &buffers.backwardOut}) {
    ring->offset = plan.activationBytes;
    plan.activationBytes += ring->slots * ring->stride;
    plan.livePeakBytes += ring->slots * ring->stride;
  }
  for (const auto& [kind, out] : {std::pair(Kind::Forward, buffers.forwardOut),
                                  std::pair(Kind::Backward, buffers.backwardOut)}) {
    for (const Node* node : stages.messageOf({kind, chunk}).nodes) {
      plan.places[node] = {Region::Activations, out.offset + stages.offsetInMessage.at(node)};
    }
  }
}

// A weight with operands is those, side by side.
void placeWeight(const Node& weight, int64_t offset, BufferPlan& plan) {
  plan.places[&weight] = {Region::Weights, offset};
  if (weight.operands.empty()) plan.weights.push_back(&weight);
  for (const Operand& part : weight.operands) {
    placeWeight(*part.node, offset, plan);
    if (weight.interleavedRows > 1) plan.jointOf[part.node] = &weight;
    offset += part.node->largestStoredCount() / weight.interleavedRows * byteWidth(weight.type);
  }
}

void planStage(const Stages& stages, int64_t stage, const Statements& statements,
               const std::vector<ChunkSlots>& slots, BufferPlan& plan) {
  std::vector<Buffer> shared;
  std::map<int64_t, std::vector<const Node*>> saved;
  for (const Buffer& buffer : findBuffers(stages.each[stage], statements, plan.inputs)) {
    const Node* node = buffer.node;
    if (node->kind == NodeKind::Weight) {
      placeWeight(*node, plan.weightBytes, plan);
      plan.weightBytes += buffer.bytes;
    } else if (node->kind == NodeKind::Received) {
      plan.places[node] = {
          stages.pieceOf.at(node).kind == Kind::Forward ? Region::Slot : Region::Returned,
          stages.offsetInMessage.at(node->operands[0].node)};
    } else if (!buffer.outlivesMicrobatch && buffer.last < std::ssize(statements) &&
               statements[buffer.first].piece != statements[buffer.last].piece) {
      // Other microbatches run between a chunk's two pieces.
      saved[statements[buffer.first].piece->index].push_back(node);
    } else if (!stages.offsetInMessage.contains(node)) {
      shared.push_back(buffer);
    }
  }
  shareWithOperands(std::move(shared), statements, plan);
  for (int64_t chunk = stage; chunk < std::ssize(slots); chunk += stages.pipeline.stages) {
    placeChunk(stages, chunk, slots[chunk], saved[chunk], plan);
  }
}

}  // namespace

std::vector<BufferPlan> planBuffers(const Stages& stages, const Schedule& schedule, bool trains) {
  std::vector<BufferPlan> plans(stages.each.size());
  findInputs(stages, schedule, plans);
  const std::vector<ChunkSlots> slots =
      stages.isPipeline() ? slotsOf(stages.pipeline, trains) : std::vector<ChunkSlots>();
  for (auto [stage, plan] : llvm::enumerate(plans)) {
    planStage(stages, stage, schedule.stages[stage], slots, plan);
  }
  return plans;
}

}  // namespace partita::backend
