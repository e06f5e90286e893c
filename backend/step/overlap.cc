#include "backend/step/overlap.h"

#include <deque>

#include "base/program/buckets.h"

namespace partita::backend {
namespace {

// A result that is needed sooner than this is waited for where it is.
constexpr size_t kShortestWait = 4;

bool touches(const Statement& statement, const Node* node) {
  return llvm::is_contained(llvm::map_range(statement.call.pointers, std::mem_fn(&Pointer::node)),
                            node);
}

// A collective's pointers are its operand, its result, and any staging.
const Node* resultOf(const Statement& collective) { return collective.call.pointers[1].node; }

int64_t bytesOf(const Statement& collective) {
  const Node* operand = collective.call.pointers[0].node;
  return std::max(operand->largestStoredCount(), resultOf(collective)->largestStoredCount()) *
         byteWidth(operand->type);
}

struct Bucket {
  std::vector<size_t> collectives;
  std::vector<size_t> followers;
  int64_t bytes = 0;
};

// Works on one piece of a pipeline, on the loop over microbatches, or on what follows that.
class Overlapper {
 public:
  explicit Overlapper(llvm::ArrayRef<Statement> statements)
      : in_(statements), roles_(statements.size()), followerOf_(statements.size()) {
    for (auto [at, statement] : llvm::enumerate(in_)) {
      for (const Pointer& pointer : statement.call.pointers) users_[pointer.node].push_back(at);
    }
    std::map<Role, int64_t> totals;
    for (size_t at = 0; at < in_.size(); ++at) {
      if (!in_[at].mayOverlap) continue;
      roles_[at] = findRole(at);
      totals[roles_[at]] += bytesOf(in_[at]);
    }
    for (auto [role, bytes] : totals) {
      limits_[role] = bucketBytesFor(bytes);
    }
    for (size_t at = 0; at < in_.size(); ++at) {
      if (roles_[at] != Role::Prefetched) continue;
      if (prefetches_.empty() || !hasRoom(prefetches_.back(), at)) prefetches_.emplace_back();
      add(prefetches_.back(), at);
    }
  }

  Statements run() {
    for (size_t at = 0; at < in_.size(); ++at) {
      if (roles_[at] == Role::Prefetched) {
        prefetch(at);
      } else if (roles_[at] != Role::Follower) {
        waitForOperands(in_[at]);
        if (roles_[at] == Role::Deferred) {
          defer(at);
        } else {
          out_.push_back(in_[at]);
        }
      }
    }
    start(std::exchange(filling_, {}));
    while (!inFlight_.empty()) awaitOldest();
    return std::move(out_);
  }

 private:
  // A follower only puts a collective's result in its place, and moves with the wait for it.
  enum class Role { Plain, Prefetched, Deferred, Follower };

  Role findRole(size_t at) {
    if (in_[at].call.pointers[0].node->kind == NodeKind::Weight) return Role::Prefetched;
    const Node* result = resultOf(in_[at]);
    const std::vector<size_t>& users = users_[result];
    const auto next = llvm::find_if(users, [&](size_t user) { return user > at; });
    if (next == users.end()) return Role::Deferred;
    const auto isOnlyItsOwn = [&](const Pointer& pointer) {
      const bool lasts = pointer.node->kind == NodeKind::Weight || pointer.node->isInPlace();
      return users_[pointer.node].back() == *next &&
             (pointer.node == result || (lasts && pointer.isWritten));
    };
    if (llvm::all_of(in_[*next].call.pointers, isOnlyItsOwn)) {
      roles_[*next] = Role::Follower;
      followerOf_[at] = *next;
      return Role::Deferred;
    }
    return *next - at > kShortestWait ? Role::Deferred : Role::Plain;
  }

  bool hasRoom(const Bucket& bucket, size_t at) const {
    return bucket.collectives.empty() || (bucket.bytes < limits_.at(roles_[at]) &&
                                          in_[bucket.collectives[0]].mode == in_[at].mode);
  }

  void add(Bucket& bucket, size_t at) const {
    bucket.collectives.push_back(at);
    bucket.bytes += bytesOf(in_[at]);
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

  void waitForOperands(const Statement& statement) {
    waitFor([&](size_t collective) { return touches(statement, resultOf(in_[collective])); });
  }

  void waitFor(const std::function<bool(size_t)>& isNeeded) {
    const auto holdsOne = [&](const Bucket& bucket) {
      return llvm::any_of(bucket.collectives, isNeeded);
    };
    if (holdsOne(filling_)) start(std::exchange(filling_, {}));
    while (llvm::any_of(inFlight_, holdsOne)) awaitOldest();
  }

  // It names all of the bucket's buffers, which keeps them alive.
  Statement statementFor(const Bucket& bucket, std::string text) const {
    const Statement& first = in_[bucket.collectives[0]];
    Statement statement{.call = {.text = std::move(text), .work = first.call.work},
                        .name = first.name,
                        .isInLoop = first.isInLoop,
                        .mode = first.mode,
                        .piece = first.piece};
    for (size_t at : bucket.collectives)
      llvm::append_range(statement.call.pointers, in_[at].call.pointers);
    return statement;
  }

  void start(const Bucket& bucket) {
    if (bucket.collectives.empty()) return;
    if (std::ssize(inFlight_) == kBucketsInFlight) awaitOldest();
    std::string text = "{\n  step.openBucket();\n";
    for (size_t at : bucket.collectives) text += "  " + in_[at].call.text + "\n";
    out_.push_back(statementFor(bucket, text + "  step.sendBucket();\n}"));
    out_.back().collectives = bucket.collectives.size();
    out_.back().isBucket = true;
    inFlight_.push_back(bucket);
  }

  void awaitOldest() {
    out_.push_back(statementFor(inFlight_.front(), "step.awaitBucket();"));
    out_.back().isWait = true;
    for (size_t follower : inFlight_.front().followers) out_.push_back(in_[follower]);
    inFlight_.pop_front();
  }

  llvm::ArrayRef<Statement> in_;
  llvm::DenseMap<const Node*, std::vector<size_t>> users_;
  std::vector<Role> roles_;
  std::vector<std::optional<size_t>> followerOf_;
  std::map<Role, int64_t> limits_;
  std::vector<Bucket> prefetches_;
  size_t due_ = 0;
  Bucket filling_;
  std::deque<Bucket> inFlight_;
  Statements out_;
};

}  // namespace

void overlapCollectives(Statements& statements) {
  Statements overlapped;
  for (llvm::ArrayRef<Statement> rest = statements; !rest.empty();) {
    const llvm::ArrayRef<Statement> part = rest.take_while([&](const Statement& statement) {
      return statement.isInLoop == rest.front().isInLoop && statement.piece == rest.front().piece;
    });
    llvm::append_range(overlapped, Overlapper(part).run());
    rest = rest.drop_front(part.size());
  }
  statements = std::move(overlapped);
}

}  // namespace partita::backend
