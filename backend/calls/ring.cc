// Spells out base/program/ring.h's schedule as statements: what is packed, passed on, attended to
// and merged. Every transfer starts before the attention that hides it.

#include "backend/calls/attention_call.h"
#include "backend/step/builder.h"

namespace partita::backend {
namespace {

using Body = llvm::function_ref<void()>;

constexpr RingHop kToMirror{0, true}, kToNext{1, false};

// The room of one slot. Every message is as large as that, so all members' are alike.
struct Room {
  Size batch, heads, groups;
  int64_t positions = 0;
  Size width;

  Size count() const { return batch * positions * heads * groups * width; }
  Strides strides() const {
    const Size position = heads * groups * width;
    const auto along = [](const Size& size, const Size& stride) { return size == 1 ? 0 : stride; };
    return {along(batch, position * positions), along(heads, groups * width), along(groups, width),
            position};
  }
};

// An operand of step.rows.
struct Side {
  Rows rows;
  Pointer statistics;
  Size pitch = 0;
};

struct Slots {
  Node* node = nullptr;
  Room room;

  Pointer at(const Size& slot = 0) const { return {node, Affine::of(room.count() * slot)}; }
  Rows rows(const Size& slot = 0) const { return {at(slot), room.strides()}; }
};

// What leaves a rank's own slice before the rounds.
struct Parcel {
  Side home;
  Size positions;
  Slots held, outgoing;
};

struct Message {
  RingHop hop;
  Pointer in, out;
  Size count;
};

Size symbol(Symbol::Kind kind, int64_t largest) { return Size(Symbol{kind, {.size = largest}}); }

Rows from(Rows rows, const Size& position) {
  rows.at.offset = rows.at.offset + Affine::of(position * rows.strides.back());
  return rows;
}

class RingBuilder {
 public:
  RingBuilder(const Lowering& into, Node& writer, const AttentionCall& home,
              const AttentionRing& ring)
      : into_(into), writer_(writer), home_(home), ring_(ring), schedule_(ring.schedule) {}

  void build() {
    mlir::OpBuilder at = into_.builder.atEnd();
    auto op = step::RingAttentionOp::create(
        at, at.getUnknownLoc(), llvm::StringRef(writer_.name), llvm::ArrayRef(ring_.group),
        llvm::ArrayRef<int64_t>{schedule_.queries.size, schedule_.queries.unit},
        llvm::ArrayRef<int64_t>{schedule_.keys.size, schedule_.keys.unit}, schedule_.isCausal,
        schedule_.window, step::Mode::Always, nullptr);
    writer_.call.op = op;
    block_ = &op.getRegion().emplaceBlock();

    passed_[0] = {hold(type_, keyRoom_, slots_), hold(type_, valueRoom_, slots_)};
    passed_[1] = {hold(type_, keyRoom_, slots_), hold(type_, valueRoom_, slots_)};
    parcels_ = {{{from(home_.key, keyRow_)}, keys_, passed_[0][0], passed_[1][0]},
                {{from(home_.value, keyRow_)}, keys_, passed_[0][1], passed_[1][1]}};
    visiting_.query = trade(home_.query, queryRoom_);
    if (ring_.biasHasQueries) {
      const int64_t allKeys = schedule_.keys.size * schedule_.keys.unit;
      visiting_.bias = trade(home_.bias, roomOf(home_.bias, allKeys));
    }
    for (Rows* integers : {&visiting_.queryDocuments, &visiting_.seeds}) {
      if (integers->at.node) *integers = trade(*integers, roomOf(*integers, 1));
    }
    if (home_.isGradient()) {
      buildBackward();
    } else {
      buildForward();
    }
  }

 private:
  using Pair = std::array<Slots, 2>;  // For the keys and the values.

  void buildForward() {
    const Slots partial = hold(type_, outRoom_), partialTotals = hold(DType::F32, totalsRoom_);
    const Slots sums = hold(DType::F32, outRoom_, slots_);
    const Slots totals = hold(DType::F32, totalsRoom_, slots_);
    const Side fresh{partial.rows(), partialTotals.at(), queries_};
    const auto summed = [&](const Size& slot) {
      return Side{sums.rows(slot), totals.at(slot), totalsRoom_.positions};
    };
    const auto attend = [&](AttentionCall call) {
      call.out = fresh.rows;
      call.statistics = fresh.statistics;
      add(call);
    };
    // The sums of a row that has seen no key are never read, so only its statistic is cleared.
    Room unseen = totalsRoom_;
    unseen.width = 0;
    combine(unseen, unseen.positions, {}, {}, summed(slots_ - 1));
    setOff([&] {
      attend(atHome());
      combine(outRoom_, queries_, fresh, {}, summed(0));
    });
    goRound([&](int64_t round) {
      beside(passesOf(round), [&] {
        eachBlock(round, [&](int64_t /*index*/) {
          attend(visit(round));
          combine(outRoom_, queries_, summed(querySlot_), fresh, summed(querySlot_));
        });
      });
    });

    const Side result{from(home_.out, queryRow_), homeStatistics(), home_.queries};
    const auto storeKept = [&] { combine(outRoom_, queries_, summed(0), {}, result); };
    if (slots_ == 1) {
      own(0, storeKept);
      return;
    }
    const Slots leaving = hold(type_, outRoom_), returned = hold(type_, outRoom_);
    const Slots returnedTotals = hold(DType::F32, totalsRoom_);
    combine(outRoom_, outRoom_.positions, summed(1), {}, {leaving.rows()});
    beside({{kToMirror, leaving.at(), returned.at(), outRoom_.count()},
            {kToMirror, totals.at(1), returnedTotals.at(), totalsRoom_.count()}},
           [&] {
             own(1, [&] { attend(atHome()); });
             own(0, storeKept);
           });
    own(1, [&] {
      combine(outRoom_, queries_, {returned.rows(), returnedTotals.at(), totalsRoom_.positions},
              fresh, result);
    });
  }

  // The f32 sums of the keys' and values' gradients follow their keys, one round behind.
  void buildBackward() {
    visiting_.out = trade(home_.out, outRoom_);
    visiting_.outGradient = trade(home_.outGradient, outRoom_);
    const Side homeTotals{{}, homeStatistics(), home_.queries};
    if (slots_ > 1) {
      parcels_.push_back({homeTotals, queries_, hold(DType::F32, totalsRoom_, slots_),
                          hold(DType::F32, totalsRoom_)});
      visiting_.statistics = parcels_.back().held.at(querySlot_);
    }
    const Slots queryPart = hold(type_, queryRoom_);
    const Slots querySums = hold(DType::F32, queryRoom_, slots_);
    // A round's blocks each keep theirs until the sums have arrived.
    const Pair parts = {hold(type_, keyRoom_, slots_), hold(type_, valueRoom_, slots_)};
    std::array<Pair, 2> sums;
    for (Pair& pair : sums)
      pair = {hold(DType::F32, keyRoom_, slots_), hold(DType::F32, valueRoom_, slots_)};

    const auto differentiate = [&](AttentionCall call, int64_t index) {
      call.queryGradient = queryPart.rows();
      call.keyGradient = parts[0].rows(index);
      call.valueGradient = parts[1].rows(index);
      add(call);
    };
    const auto differentiateAtHome = [&] {
      AttentionCall call = atHome();
      call.statistics = hold(DType::F32, totalsRoom_).at();
      combine(totalsRoom_, queries_, homeTotals, {}, {{}, call.statistics, queries_});
      differentiate(call, 0);
    };
    for (const Slots& each : {querySums, sums[0][0], sums[0][1]})
      combine(each.room, each.room.positions, {}, {}, {each.rows(slots_ - 1)});
    setOff([&] {
      differentiateAtHome();
      combine(queryRoom_, queries_, {queryPart.rows()}, {}, {querySums.rows()});
      for (auto [part, sum] : llvm::zip(parts, sums[0]))
        combine(sum.room, keys_, {part.rows()}, {}, {sum.rows()});
    });
    goRound([&](int64_t round) {
      const Pair& present = sums[round % 2];
      std::vector<Message> messages = passesOf(round);
      if (round > 0) llvm::append_range(messages, passOn(sums[1 - round % 2], present));
      beside(messages, [&] {
        eachBlock(round, [&](int64_t index) {
          differentiate(visit(round), index);
          addTo(querySums, querySlot_, queryPart.rows(), queries_);
        });
      });
      eachBlock(round, [&](int64_t index) {
        for (auto [part, sum] : llvm::zip(parts, present))
          addTo(sum, keySlot_, part.rows(index), keys_);
      });
    });
    returnGradients(querySums, sums[(schedule_.rounds() - 1) % 2], queryPart, parts,
                    differentiateAtHome);
  }

  // The sums go straight to the ranks whose keys and queries they are for, in the memory that those
  // travelled in.
  void returnGradients(const Slots& querySums, const Pair& sums, const Slots& queryPart,
                       const Pair& parts, Body differentiateAtHome) {
    std::vector<Message> messages;
    const auto send = [&](RingHop hop, const Slots& sum, const Rows& leaving, const Pointer& to,
                          int64_t slot) {
      combine(sum.room, sum.room.positions, {sum.rows(slot)}, {}, {leaving});
      messages.push_back({hop, leaving.at, to, sum.room.count()});
    };
    // A bucket's transfers share no buffer that one of them writes.
    const Pair given = slots_ == 1 ? Pair() : Pair{hold(type_, keyRoom_), hold(type_, valueRoom_)};
    const int64_t back = 1 - schedule_.rounds();
    for (const size_t of : {0, 1}) {
      send({back, false}, sums[of], passed_[0][of].rows(), passed_[1][of].at(), 0);
      if (slots_ > 1) send({back, true}, sums[of], passed_[0][of].rows(1), given[of].at(), 1);
    }
    const Parcel* queries = slots_ > 1 ? &parcels_[2] : nullptr;
    if (queries) send(kToMirror, querySums, queries->outgoing.rows(), queries->held.at(), 1);

    const Side queryResult{from(home_.queryGradient, queryRow_)};
    const std::array<Side, 2> results = {Side{from(home_.keyGradient, keyRow_)},
                                         Side{from(home_.valueGradient, keyRow_)}};
    beside(messages, [&] {
      if (queries) own(1, differentiateAtHome);
      own(0, [&] { combine(queryRoom_, queries_, {querySums.rows()}, {}, queryResult); });
    });
    own(0, [&] {
      for (auto [returned, result] : llvm::zip(passed_[1], results))
        combine(returned.room, keys_, {returned.rows()}, {}, result);
    });
    if (!queries) return;
    own(1, [&] {
      combine(queryRoom_, queries_, {queries->held.rows()}, {queryPart.rows()}, queryResult);
      for (auto [returned, part, result] : llvm::zip(given, parts, results))
        combine(returned.room, keys_, {returned.rows()}, {part.rows()}, result);
    });
  }

  // Where a round's block finds what belongs to its queries.
  Rows trade(const Rows& home, const Room& room) {
    if (slots_ == 1) return home;
    const DType type = home.at.node->type;
    parcels_.push_back(
        {{from(home, queryRow_)}, queries_, hold(type, room, slots_), hold(type, room)});
    return parcels_.back().held.rows(querySlot_);
  }

  // For a tensor of the queries that may lack some of their other dimensions.
  Room roomOf(const Rows& rows, int64_t width) const {
    const auto unlessBroadcast = [&](const Size& size, size_t dim) {
      return rows.strides[dim] == 0 ? 1 : size;
    };
    return {unlessBroadcast(home_.batch, 0), unlessBroadcast(home_.heads, 1),
            unlessBroadcast(home_.groups, 2), queryRoom_.positions, width};
  }

  // Fills the slots. The trade of the second halves is hidden behind work on the first.
  void setOff(Body hiding) {
    for (int64_t part = 0; part < slots_; ++part) {
      own(part, [&] {
        for (const auto& [home, positions, held, outgoing] : parcels_) {
          const Slots& to = part == 0 ? held : outgoing;
          combine(to.room, positions, home, {},
                  home.statistics.node ? Side{{}, to.at(), positions} : Side{to.rows()});
        }
      });
    }
    if (slots_ == 1) return;
    std::vector<Message> messages;
    messages.reserve(parcels_.size());
    for (const auto& [home, positions, held, outgoing] : parcels_)
      messages.push_back({kToMirror, outgoing.at(), held.at(1), held.room.count()});
    beside(messages, [&] { own(0, hiding); });
  }

  // The first round and the last differ from those between, which loop.
  void goRound(llvm::function_ref<void(int64_t)> addRound) {
    addRound(0);
    const int64_t turns = std::max<int64_t>(schedule_.rounds() - 2, 0) / 2;
    if (turns > 0) {
      within(create<step::RoundsOp>(turns), [&] {
        addRound(1);
        addRound(2);
      });
    }
    for (int64_t round = 1 + 2 * turns; round < schedule_.rounds(); ++round) addRound(round);
  }

  std::vector<Message> passOn(const Pair& present, const Pair& next) const {
    std::vector<Message> messages;
    for (auto [in, out] : llvm::zip(present, next))
      messages.push_back({kToNext, in.at(), out.at(), in.room.count() * slots_});
    return messages;
  }

  std::vector<Message> passesOf(int64_t round) const {
    if (round + 1 == schedule_.rounds()) return {};
    return passOn(passed_[round % 2], passed_[1 - round % 2]);
  }

  AttentionCall onBlock(AttentionCall call) const {
    call.queries = queries_;
    call.keys = keys_;
    call.firstQuery = {};
    call.firstKey = Affine::of(firstKey_);
    call.hasRemainders = true;
    call.keyDocuments = from(call.keyDocuments, firstKey_);
    call.bias.at.offset = call.bias.at.offset + Affine::of(firstKey_);
    return call;
  }

  // Half of a rank's own queries, with the keys at the same positions.
  AttentionCall atHome() const {
    AttentionCall call = onBlock(home_);
    for (Rows* rows :
         {&call.query, &call.bias, &call.out, &call.outGradient, &call.queryDocuments, &call.seeds})
      *rows = from(*rows, queryRow_);
    for (Rows* rows : {&call.key, &call.value}) *rows = from(*rows, keyRow_);
    return call;
  }

  AttentionCall visit(int64_t round) const {
    AttentionCall call = onBlock(visiting_);
    call.key = passed_[round % 2][0].rows(keySlot_);
    call.value = passed_[round % 2][1].rows(keySlot_);
    if (schedule_.isDiagonal(round)) return call;
    call.isCausal = !schedule_.seesBlocksWhole();
    call.firstQuery = Affine::of(firstQuery_) - Affine::of(firstKey_);
    return call;
  }

  Pointer homeStatistics() const {
    return {home_.statistics.node, home_.statistics.offset + Affine::of(queryRow_)};
  }

  Slots hold(DType type, const Room& room, int64_t slots = 1) const {
    return {into_.graph.addScratch(type, room.count().largest() * slots), room};
  }

  template <class Op, class... Arguments>
  Op create(Arguments... arguments) {
    auto at = mlir::OpBuilder::atBlockEnd(block_);
    return Op::create(at, at.getUnknownLoc(), arguments...);
  }

  void within(mlir::Operation* op, Body body) {
    mlir::Block* outer = std::exchange(block_, &op->getRegion(0).emplaceBlock());
    body();
    block_ = outer;
  }

  void own(int64_t part, Body body) {
    within(create<step::BlockOp>(part, mlir::IntegerAttr()), body);
  }

  void eachBlock(int64_t round, llvm::function_ref<void(int64_t)> body) {
    const mlir::IntegerAttr number = into_.builder.atEnd().getI64IntegerAttr(round);
    for (int64_t index = 0; index < schedule_.blocksIn(round); ++index)
      within(create<step::BlockOp>(index, number), [&] { body(index); });
  }

  template <class Op>
  Op onUrgentStream() {
    return create<Op>(llvm::StringRef(writer_.name), Stream::Urgent, step::Mode::Always, nullptr);
  }

  void beside(const std::vector<Message>& messages, Body work) {
    if (messages.empty()) return work();
    within(onUrgentStream<step::StartOp>(), [&] {
      for (const auto& [hop, in, out, count] : messages) {
        auto pass = call<step::PassOp>({in, out});
        pass.setGroup(ring_.group);
        pass.setAhead(hop.ahead);
        pass.setMirrored(hop.isMirrored);
        pass.setCount(count);
      }
    });
    work();
    onUrgentStream<step::WaitOp>();
  }

  void combine(const Room& room, const Size& positions, const Side& in, const Side& addend,
               const Side& out) {
    auto op = call<step::RowsOp>({in.rows.at, in.statistics, addend.rows.at, addend.statistics,
                                  out.rows.at, out.statistics});
    op.setBatch(room.batch);
    op.setHeads(room.heads);
    op.setGroups(room.groups);
    op.setPositions(positions);
    op.setWidth(room.width);
    op.setInStrides(in.rows.strides);
    op.setAddendStrides(addend.rows.strides);
    op.setOutStrides(out.rows.strides);
    op.setPitches({in.pitch, addend.pitch, out.pitch});
  }

  void addTo(const Slots& sums, const Size& slot, const Rows& part, const Size& positions) {
    combine(sums.room, positions, {sums.rows(slot)}, {part}, {sums.rows(slot)});
  }

  template <class Op>
  Op call(llvm::ArrayRef<Pointer> operands) {
    Node inner{.name = writer_.name};
    auto op = into_.builder.call<Op>(inner, operands);
    adopt(inner.call);
    return op;
  }

  void add(const AttentionCall& attention) {
    Node inner{.name = writer_.name};
    addAttentionCall(into_.builder, inner, attention);
    adopt(inner.call);
  }

  // To the local graph, the whole ring is one call.
  void adopt(const LibraryCall& inner) {
    inner.op->moveBefore(block_, block_->end());
    for (const Pointer& pointer : inner.pointers) {
      if (accesses_.emplace(pointer.node, pointer.isWritten).second)
        writer_.call.pointers.push_back({pointer.node, {}, pointer.isWritten});
    }
  }

  const Lowering& into_;
  Node& writer_;
  const AttentionCall& home_;
  const AttentionRing& ring_;
  const RingSchedule& schedule_;
  const int64_t slots_ = schedule_.slots();
  const DType type_ = home_.query.at.node->type;

  const int64_t mostQueries_ = schedule_.capacity(schedule_.queries);
  const int64_t mostKeys_ = schedule_.capacity(schedule_.keys);
  const Room queryRoom_{home_.batch, home_.heads, home_.groups, mostQueries_, home_.keyWidth};
  const Room outRoom_{home_.batch, home_.heads, home_.groups, mostQueries_, home_.valueWidth};
  const Room keyRoom_{home_.batch, home_.heads, 1, mostKeys_, home_.keyWidth};
  const Room valueRoom_{home_.batch, home_.heads, 1, mostKeys_, home_.valueWidth};
  // Statistics and their remainders. Each slot's start at a multiple of 16 bytes, as cuDNN needs.
  const Room totalsRoom_{home_.batch, home_.heads, home_.groups, roundUp(mostQueries_, 2), 2};

  const Size queries_ = symbol(Symbol::Kind::BlockQueries, mostQueries_);
  const Size keys_ = symbol(Symbol::Kind::BlockKeys, mostKeys_);
  const Size querySlot_ = symbol(Symbol::Kind::QuerySlot, 1);
  const Size keySlot_ = symbol(Symbol::Kind::KeySlot, 1);
  const Size queryRow_ = symbol(Symbol::Kind::QueryRow, mostQueries_);
  const Size keyRow_ = symbol(Symbol::Kind::KeyRow, mostKeys_);
  const Size firstQuery_ =
      symbol(Symbol::Kind::FirstQuery, schedule_.queries.size* schedule_.queries.unit);
  const Size firstKey_ = symbol(Symbol::Kind::FirstKey, schedule_.keys.size* schedule_.keys.unit);

  mlir::Block* block_ = nullptr;
  std::set<std::pair<const Node*, bool>> accesses_;
  std::array<Pair, 2> passed_;   // Even rounds read the first, while the second is filled.
  std::vector<Parcel> parcels_;  // The keys, the values, the queries, and then any others.
  AttentionCall visiting_ = home_;
};

}  // namespace

void addRingCall(const Lowering& into, Node& writer, const AttentionCall& home,
                 const AttentionRing& ring) {
  RingBuilder(into, writer, home, ring).build();
}

void awaitRingsAtOnce(step::ProgramOp program) {
  std::vector<std::pair<mlir::Operation*, mlir::Operation*>> pairs;
  program.walk([&](step::RingAttentionOp ring) {
    ring.walk([&](mlir::Operation* op) {
      if (llvm::isa<step::StartOp>(op)) pairs.emplace_back(op, nullptr);
      if (llvm::isa<step::WaitOp>(op)) pairs.back().second = op;
    });
  });
  for (const auto& [start, wait] : pairs) wait->moveAfter(start);
}

}  // namespace partita::backend
