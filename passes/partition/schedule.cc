#include "passes/partition/schedule.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"

namespace partita::passes {
namespace {

using Ranks = std::vector<int64_t>;

class Rendezvous {
 public:
  explicit Rendezvous(const Schedule& schedule)
      : schedule_(schedule), next_(schedule.ranks.size()), waiting_(schedule.groups.size()) {}

  // A group that meets never stops another from meeting, so any one order of play decides.
  std::string play() {
    Ranks running(next_.size());
    std::iota(running.rbegin(), running.rend(), 0);
    while (!running.empty()) {
      const int64_t rank = running.back();
      running.pop_back();
      if (isDone(rank)) continue;
      const int group = callOf(rank).group;
      const Ranks& members = schedule_.groups[group];
      if (std::ranges::find(members, rank) == members.end()) {
        return concat(whereIs(rank), ", but is not in its group");
      }
      if (++waiting_[group] < members.size()) continue;
      if (std::string fault = findMeetingFault(members); !fault.empty()) return fault;
      waiting_[group] = 0;
      for (int64_t member : members) ++next_[member];
      running.insert(running.end(), members.rbegin(), members.rend());
    }
    return findDeadlock();
  }

 private:
  bool isDone(int64_t rank) const { return next_[rank] == schedule_.ranks[rank].size(); }
  const Call& callOf(int64_t rank) const { return schedule_.ranks[rank][next_[rank]]; }

  std::string whereIs(int64_t rank) const {
    if (isDone(rank)) return concat("rank ", rank, " has finished");
    const Call& call = callOf(rank);
    return concat("rank ", rank, " is at the ", nameOf(call.type), " ", nameOf(call.kind), " of ",
                  schedule_.names[call.id]);
  }

  std::string findMeetingFault(const Ranks& members) const {
    const Call& first = callOf(members.front());
    for (int64_t rank : members) {
      const Call& call = callOf(rank);
      if (call.id != first.id || call.kind != first.kind || call.type != first.type) {
        return concat("collectives do not match: ", whereIs(members.front()), " while ",
                      whereIs(rank));
      }
    }
    return first.kind == ReshardKind::Permute ? findPairingFault(members) : findSizeFault(members);
  }

  std::string findPairingFault(const Ranks& members) const {
    std::set<int64_t> unheard(members.begin(), members.end());
    for (int64_t rank : members) {
      const Call& call = callOf(rank);
      if (unheard.erase(call.source) == 0) {
        return concat(whereIs(rank), ", but rank ", call.source, " has nothing to send it");
      }
      if (call.received != callOf(call.source).sent) {
        return concat(whereIs(rank), " and expects ", call.received, " elements, but rank ",
                      call.source, " sends ", callOf(call.source).sent);
      }
    }
    return "";
  }

  std::string findSizeFault(const Ranks& members) const {
    int64_t allSent = 0;
    int64_t allReceived = 0;
    for (int64_t rank : members) {
      allSent += callOf(rank).sent;
      allReceived += callOf(rank).received;
    }
    const auto fits = [&](int64_t rank) {
      const Call& call = callOf(rank);
      switch (call.kind) {
        case ReshardKind::AllGather:
          return call.received == allSent;
        case ReshardKind::ReduceScatter:
          return call.sent == allReceived;
        case ReshardKind::AllToAll:
          return allSent == allReceived;
        default:
          return call.sent == call.received && call.sent == callOf(members.front()).sent;
      }
    };
    const auto odd = std::ranges::find_if_not(members, fits);
    if (odd == members.end()) return "";
    return concat("sizes do not match: ", whereIs(*odd), ", sending ", callOf(*odd).sent,
                  " elements and receiving ", callOf(*odd).received, ", while its group of ",
                  members.size(), " sends ", allSent, " and receives ", allReceived);
  }

  std::string findDeadlock() const {
    for (int64_t rank = 0; rank < std::ssize(next_); ++rank) {
      if (isDone(rank)) continue;
      const int group = callOf(rank).group;
      for (int64_t member : schedule_.groups[group]) {
        if (!isDone(member) && callOf(member).group == group) continue;
        return concat("deadlock: ", whereIs(rank), " and waits for rank ", member, ", but ",
                      whereIs(member));
      }
      return concat("deadlock: ", whereIs(rank), ", whose group names a rank twice");
    }
    return "";
  }

  const Schedule& schedule_;
  std::vector<size_t> next_;     // By rank: its first call that has not met.
  std::vector<size_t> waiting_;  // By group: how many have come.
};

}  // namespace

std::string findScheduleFault(const Schedule& schedule) { return Rendezvous(schedule).play(); }

}  // namespace partita::passes
