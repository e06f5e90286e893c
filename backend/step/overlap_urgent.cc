#include "backend/step/overlap_urgent.h"

#include <deque>

#include "backend/step/overlap_hazards.h"

namespace partita::backend::step {
namespace {

// Statements that a transfer may pass on its way up, beside the parts of one product.
constexpr size_t kFarthestLead = 16;

struct Entry {
  Statement statement;
  Touches touches;  // A wait has those of its start.
  bool isUrgent = false;
};

bool travelAlike(Statement one, Statement other) {
  return one->getName() == other->getName() && one.getMode() == other.getMode() &&
         one->getAttr("group") == other->getAttr("group") && !partOf(one) && !partOf(other);
}

class Starter {
 public:
  Starter(llvm::ArrayRef<Statement> run, const llvm::DenseSet<mlir::Operation*>& urgent) {
    entries_.reserve(run.size());
    std::deque<size_t> starts;
    for (const Statement statement : run) {
      Entry& entry =
          entries_.emplace_back(Entry{statement, touchesOf(statement), urgent.contains(statement)});
      hasExperts_ |= llvm::isa<GroupedMatmulOp>(*statement);
      if (llvm::isa<StartOp>(*statement)) starts.push_back(entries_.size() - 1);
      if (!llvm::isa<WaitOp>(*statement)) continue;
      entry.touches = entries_[starts.front()].touches;
      starts.pop_front();
    }
  }

  void run() {
    for (size_t at = 0; at < entries_.size(); ++at) {
      if (entries_[at].isUrgent && !hasCover(at)) lead(at);
    }
    mlir::OpBuilder builder(entries_.front().statement);
    for (size_t at = 0; at < entries_.size(); ++at) {
      const Entry& entry = entries_[at];
      builder.setInsertionPoint(entry.statement);
      if (entry.isUrgent && hasCover(at)) {
        start(builder, entry);
        continue;
      }
      // A transfer that blocks would only queue behind those under way.
      const bool waitsForAll = entry.isUrgent || ownsStream(entry.statement);
      const auto isInTheWay = [&](const Bucket& bucket) {
        return waitsForAll || clash(bucket.touches, entry.touches);
      };
      while (llvm::any_of(inFlight_, isInTheWay)) awaitOldest(builder);
    }
    // The last statement has no cover, and so is in no bucket.
    builder.setInsertionPointAfter(entries_.back().statement);
    while (!inFlight_.empty()) awaitOldest(builder);
  }

 private:
  struct Bucket {
    StartOp start;
    Touches touches;
  };

  // The later parts of a transfer follow it on its stream, and so need not wait for it.
  bool holdsUp(const Entry& transfer, const Entry& later) const {
    const bool isLaterPart = later.isUrgent && partOf(later.statement).value_or(0) > 0;
    return ownsStream(later.statement) || (!isLaterPart && clash(transfer.touches, later.touches));
  }

  // An exchange with experts takes a transfer for each dimension of the tokens. The second follows
  // the first on its stream, so they share a cover.
  bool goesOn(size_t transfer) const {
    const Entry& next = entries_[transfer + 1];
    return hasExperts_ && next.isUrgent &&
           next.statement->getName() == entries_[transfer].statement->getName();
  }

  bool hasCover(size_t transfer) const {
    size_t others = 0;
    for (const Entry& later : llvm::drop_begin(entries_, transfer + 1)) {
      if (holdsUp(entries_[transfer], later))
        return &later == &entries_[transfer + 1] && goesOn(transfer) && hasCover(transfer + 1);
      others += llvm::isa<Transfer, StartOp, WaitOp>(*later.statement) ? 0 : 1;
      if (isLongCall(later.statement)) return true;
      if (others == kShortestWait && !isTrade(entries_[transfer].statement)) return true;
    }
    return false;
  }

  // Moves the transfer above the nearest long call, with all its parts, if nothing is in the way.
  void lead(size_t transfer) {
    size_t passed = 0;
    for (size_t at = transfer; at-- > 0 && passed < kFarthestLead;) {
      const Entry& earlier = entries_[at];
      if (ownsStream(earlier.statement) || clash(earlier.touches, entries_[transfer].touches))
        return;
      const std::optional<int64_t> part = partOf(earlier.statement);
      passed += part ? 0 : 1;
      if (!isLongCall(earlier.statement) || part.value_or(0) > 0) continue;
      entries_[transfer].statement->moveBefore(earlier.statement);
      const auto first = entries_.begin();
      std::rotate(first + at, first + transfer, first + transfer + 1);
      return;
    }
  }

  void start(mlir::OpBuilder& builder, const Entry& entry) {
    Statement transfer = entry.statement;
    const bool joins =
        !inFlight_.empty() && transfer->getPrevNode() == inFlight_.back().start &&
        travelAlike(llvm::cast<Statement>(inFlight_.back().start.getBody()->front()), transfer) &&
        !clash(inFlight_.back().touches, entry.touches);
    if (!joins) {
      auto op = StartOp::create(builder, transfer->getLoc(), transfer.getLabel(), Stream::Urgent,
                                transfer.getMode(), nullptr);
      op.getRegion().emplaceBlock();
      inFlight_.push_back({op});
    }
    mlir::Block* body = inFlight_.back().start.getBody();
    transfer->moveBefore(body, body->end());
    llvm::append_range(inFlight_.back().touches, entry.touches);
  }

  void awaitOldest(mlir::OpBuilder& builder) {
    StartOp oldest = inFlight_.front().start;
    WaitOp::create(builder, oldest.getLoc(), oldest.getLabel(), Stream::Urgent, oldest.getMode(),
                   nullptr);
    inFlight_.pop_front();
  }

  std::vector<Entry> entries_;
  std::deque<Bucket> inFlight_;
  bool hasExperts_ = false;
};

}  // namespace

void startUrgentTransfers(llvm::ArrayRef<Statement> run,
                          const llvm::DenseSet<mlir::Operation*>& urgent) {
  if (llvm::none_of(run, [&](Statement each) { return urgent.contains(each); })) return;
  Starter(run, urgent).run();
}

}  // namespace partita::backend::step
