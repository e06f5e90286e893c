// Gathers collectives into buckets that run beside the computation. Gathers of weights start a
// bucket ahead of their use; collectives whose results can wait, such as gradients', finish later.
// Those of activations are urgent, and have a stream of their own.

#include <deque>

#include "backend/step/overlap_hazards.h"
#include "backend/step/overlap_urgent.h"
#include "backend/step/passes.h"
#include "backend/step/timeline.h"
#include "backend/step/weight_casts.h"
#include "base/program/buckets.h"

namespace partita::backend::step {

#define GEN_PASS_DEF_OVERLAP
#include "backend/step/passes.h.inc"

namespace {

bool mayOverlap(Statement statement) {
  auto transfer = llvm::dyn_cast<Transfer>(*statement);
  return transfer && transfer.mayStart() && !llvm::isa<SumStagesOp>(*statement) &&
         !runsOnce(statement);
}

struct Bucket {
  std::vector<size_t> collectives;
  std::vector<size_t> followers;
  int64_t bytes = 0;
};

// Works on one piece of a pipeline, on the loop over microbatches, or on what follows that. It
// moves the statements to the end of their run, one by one in their new order.
class Overlapper {
 public:
  explicit Overlapper(std::vector<Statement> run)
      : in_(std::move(run)),
        mesh_(in_[0]->getParentOfType<ProgramOp>().mesh()),
        out_(in_[0]->getContext()),
        roles_(in_.size()),
        followerOf_(in_.size()) {
    out_.setInsertionPointAfter(in_.back());
    for (auto [at, statement] : llvm::enumerate(in_)) {
      for (const Access& access : accesses_.emplace_back(accessesOf(statement))) {
        users_[access.buffer].push_back(at);
      }
      if (isLongCall(statement) || ownsStream(statement)) endOfLongCalls_ = at + 1;
    }
    for (size_t at = 0; at < in_.size(); ++at) {
      if (!mayOverlap(in_[at])) continue;
      roles_[at] = findRole(at);
      totals_[roles_[at]] += bytesOf(at);
    }
    for (size_t at = 0; at < in_.size(); ++at) {
      if (roles_[at] != Role::Prefetched) continue;
      if (prefetches_.empty() || !hasRoom(prefetches_.back(), at)) prefetches_.emplace_back();
      add(prefetches_.back(), at);
    }
  }

  void addUrgentTo(llvm::DenseSet<mlir::Operation*>& urgent) const {
    for (auto [statement, role] : llvm::zip(in_, roles_)) {
      if (role == Role::Urgent) urgent.insert(statement);
    }
  }

  void run() {
    for (size_t at = 0; at < in_.size(); ++at) {
      if (roles_[at] == Role::Prefetched) {
        prefetch(at);
      } else if (roles_[at] != Role::Follower) {
        waitForOperands(at);
        if (roles_[at] == Role::Deferred) {
          defer(at);
        } else {
          append(at);
        }
      }
    }
    start(std::exchange(filling_, {}));
    while (!inFlight_.empty()) awaitOldest();
  }

 private:
  // A follower only puts a collective's result in its place, and moves with the wait for it.
  enum class Role { Plain, Urgent, Prefetched, Deferred, Follower };

  // A transfer's accesses are its operand, its result, and any staging.
  BufferOp operandOf(size_t transfer) const { return accesses_[transfer][0].buffer; }
  BufferOp resultOf(size_t transfer) const { return accesses_[transfer][1].buffer; }
  int64_t bytesOf(size_t transfer) const {
    const Exchange moved = llvm::cast<Transfer>(*in_[transfer]).exchange(mesh_);
    return std::max(moved.sent.largest(), moved.received.largest()) *
           byteWidth(resultOf(transfer).getElement());
  }
  // Whether a later transfer moves more of the same joint weight, or of its gradient.
  bool isContinued(size_t transfer) const {
    const size_t side = roles_[transfer] == Role::Prefetched ? 1 : 0;
    const BufferOp joint = accesses_[transfer][side].buffer;
    return llvm::any_of(users_.at(joint), [&](size_t user) {
      return user > transfer && roles_[user] == roles_[transfer] &&
             accesses_[user][side].buffer == joint;
    });
  }

  Role findRole(size_t at) {
    if (holdsWeights(operandOf(at))) return Role::Prefetched;
    if (partOf(in_[at]) || isTrade(in_[at])) return Role::Urgent;
    const std::vector<size_t>& users = users_[resultOf(at)];
    const auto next = llvm::find_if(users, [&](size_t user) { return user > at; });
    if (next == users.end()) return Role::Deferred;
    const auto isOnlyItsOwn = [&](Access access) {
      const bool lasts = access.buffer.isWeight() || access.buffer.getKind() == BufferKind::Sum;
      // Later updates of a joint weight are of its other parts.
      return (users_[access.buffer].back() == *next || (lasts && access.buffer.getJoint())) &&
             (access.buffer == resultOf(at) || (lasts && access.isWritten));
    };
    if (llvm::all_of(accesses_[*next], isOnlyItsOwn)) {
      roles_[*next] = Role::Follower;
      followerOf_[at] = *next;
      return Role::Deferred;
    }
    // A weight's gradient is needed only by the update, which follows the last long call.
    return *next - at > kShortestWait && *next >= endOfLongCalls_ ? Role::Deferred : Role::Urgent;
  }

  bool hasRoom(const Bucket& bucket, size_t at) {
    return bucket.collectives.empty() ||
           ((isContinued(bucket.collectives.back()) ||
             !isBucketFull(bucket.bytes, totals_.at(roles_[at]))) &&
            in_[bucket.collectives[0]].getMode() == in_[at].getMode());
  }

  void add(Bucket& bucket, size_t at) const {
    bucket.collectives.push_back(at);
    bucket.bytes += bytesOf(at);
    if (followerOf_[at]) bucket.followers.push_back(*followerOf_[at]);
  }

  // When a bucket of weights is due, the one after it sets off.
  void prefetch(size_t at) {
    if (due_ == prefetches_.size() || prefetches_[due_].collectives[0] != at) return;
    if (due_ == 0) start(prefetches_[0]);
    waitFor([&](size_t collective) { return collective == at; });
    if (++due_ < prefetches_.size()) start(prefetches_[due_]);
  }

  void defer(size_t at) {
    if (!hasRoom(filling_, at)) start(std::exchange(filling_, {}));
    add(filling_, at);
    if (!hasRoom(filling_, at)) start(std::exchange(filling_, {}));
  }

  void waitForOperands(size_t at) {
    waitFor([&](size_t collective) {
      return llvm::any_of(accesses_[at], [&](const Access& access) {
        return access.buffer == resultOf(collective) ||
               (access.isWritten && access.buffer == operandOf(collective));
      });
    });
  }

  void waitFor(llvm::function_ref<bool(size_t)> isNeeded) {
    const auto holdsOne = [&](const Bucket& bucket) {
      return llvm::any_of(bucket.collectives, isNeeded);
    };
    if (holdsOne(filling_)) start(std::exchange(filling_, {}));
    while (llvm::any_of(inFlight_, holdsOne)) awaitOldest();
  }

  void append(size_t at) { in_[at]->moveBefore(out_.getBlock(), out_.getInsertionPoint()); }

  template <class Op>
  Op appendFor(const Bucket& bucket) {
    Statement first = in_[bucket.collectives[0]];
    return Op::create(out_, first->getLoc(), first.getLabel(), Stream::Side, first.getMode(),
                      nullptr);
  }

  void start(const Bucket& bucket) {
    if (bucket.collectives.empty()) return;
    if (std::ssize(inFlight_) == kBucketsInFlight) awaitOldest();
    mlir::Block& body = appendFor<StartOp>(bucket).getRegion().emplaceBlock();
    for (size_t at : bucket.collectives) in_[at]->moveBefore(&body, body.end());
    inFlight_.push_back(bucket);
  }

  void awaitOldest() {
    appendFor<WaitOp>(inFlight_.front());
    for (size_t follower : inFlight_.front().followers) append(follower);
    inFlight_.pop_front();
  }

  std::vector<Statement> in_;
  Mesh mesh_;
  mlir::OpBuilder out_;
  std::vector<Accesses> accesses_;
  llvm::DenseMap<mlir::Operation*, std::vector<size_t>> users_;
  std::vector<Role> roles_;
  std::vector<std::optional<size_t>> followerOf_;
  std::map<Role, int64_t> totals_;
  std::vector<Bucket> prefetches_;
  size_t endOfLongCalls_ = 0;
  size_t due_ = 0;
  Bucket filling_;
  std::deque<Bucket> inFlight_;
};

struct Overlap : impl::OverlapBase<Overlap> {
  void runOn(ProgramOp program) override {
    const auto isScheduled = [](Statement each) { return llvm::isa<StartOp, WaitOp>(*each); };
    llvm::DenseSet<mlir::Operation*> urgent;
    for (std::vector<Statement>& run : runsOf(program)) {
      if (llvm::none_of(run, mayOverlap) || llvm::any_of(run, isScheduled)) continue;
      Overlapper overlapper(std::move(run));
      overlapper.addUrgentTo(urgent);
      overlapper.run();
    }
    if (urgent.empty()) return;
    for (const std::vector<Statement>& run : runsOf(program)) startUrgentTransfers(run, urgent);
  }
};

}  // namespace
}  // namespace partita::backend::step
