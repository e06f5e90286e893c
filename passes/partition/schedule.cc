#include "passes/partition/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "base/support/error.h"

namespace partita::passes {
namespace {

using Ranks = std::vector<int64_t>;

class Rendezvous {
 public:
  explicit Rendezvous(const Schedule& schedule)
      : schedule_(schedule),
        next_(schedule.ranks.size()),
        open_(schedule.ranks.size()),
        posted_(schedule.groups.size()) {
    for (const Ranks& members : schedule.groups)
      members_.emplace_back(members.begin(), members.end());
  }

  // A group that meets never stops another from meeting, so any one order of play decides.
  std::string play() {
    running_.resize(next_.size());
    std::iota(running_.rbegin(), running_.rend(), 0);
    while (!running_.empty()) {
      const int64_t rank = running_.back();
      running_.pop_back();
      if (std::string fault = postNextCalls(rank); !fault.empty()) return fault;
    }
    return findDeadlock();
  }

 private:
  bool isDone(int64_t rank) const {
    return open_[rank].empty() && next_[rank] == schedule_.ranks[rank].size();
  }
  const Call& callOf(int64_t rank) const { return *posted_[meeting_].at(rank).front(); }

  std::string postNextCalls(int64_t rank) {
    const std::vector<Call>& calls = schedule_.ranks[rank];
    std::vector<int> groups;
    for (bool goesOn = true; goesOn && next_[rank] < calls.size();) {
      const Call& call = calls[next_[rank]++];
      goesOn = call.goesWithNext;
      open_[rank].push_back(&call);
      if (!members_[call.group].contains(rank)) {
        return concat(describe(rank, call), ", but is not in its group");
      }
      posted_[call.group][rank].push_back(&call);
      groups.push_back(call.group);
    }
    for (const int group : groups) {
      if (posted_[group].size() < schedule_.groups[group].size()) continue;
      if (std::string fault = meet(group); !fault.empty()) return fault;
    }
    return "";
  }

  std::string meet(int group) {
    meeting_ = group;
    const Ranks& members = schedule_.groups[group];
    if (std::string fault = findMeetingFault(members); !fault.empty()) return fault;
    for (const int64_t member : std::views::reverse(members)) {
      std::vector<const Call*>& calls = posted_[group][member];
      std::erase(open_[member], calls.front());
      calls.erase(calls.begin());
      if (calls.empty()) posted_[group].erase(member);
      if (open_[member].empty()) running_.push_back(member);
    }
    return "";
  }

  std::string describe(int64_t rank, const Call& call) const {
    const std::string& name = schedule_.names[call.id];
    if (call.kind == ReshardKind::Send)
      return concat("rank ", rank, " is at the message of ", name);
    return concat("rank ", rank, " is at the ", nameOf(call.type), " ", nameOf(call.kind), " of ",
                  name);
  }
  std::string whereIs(int64_t rank) const { return describe(rank, callOf(rank)); }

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
        case ReshardKind::Send:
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
      const Call& call = *open_[rank].front();
      for (int64_t member : schedule_.groups[call.group]) {
        if (posted_[call.group].contains(member)) continue;
        return concat("deadlock: ", describe(rank, call), " and waits for rank ", member, ", but ",
                      isDone(member) ? concat("rank ", member, " has finished")
                                     : describe(member, *open_[member].front()));
      }
      return concat("deadlock: ", describe(rank, call), ", whose group names a rank twice");
    }
    return "";
  }

  const Schedule& schedule_;
  std::vector<std::set<int64_t>> members_;      // By group.
  std::vector<size_t> next_;                    // By rank: its first call that it has not posted.
  std::vector<std::vector<const Call*>> open_;  // By rank: those that it waits for.
  // By group, and then by rank: the same calls, oldest first.
  std::vector<std::map<int64_t, std::vector<const Call*>>> posted_;
  Ranks running_;
  int meeting_ = 0;
};

}  // namespace

std::string findScheduleFault(const Schedule& schedule) { return Rendezvous(schedule).play(); }

}  // namespace partita::passes
