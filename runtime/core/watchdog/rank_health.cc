#include "runtime/core/watchdog/rank_health.h"

#include <algorithm>
#include <cstring>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::runtime {
namespace {

// A job that is told to stop cannot save without all its ranks, and should not linger.
constexpr double kStoppingSeconds = 10;

std::string nameOf(const Pulse& pulse) {
  const std::string host(pulse.host.data(), strnlen(pulse.host.data(), pulse.host.size()));
  return concat("rank ", pulse.rank, host.empty() ? "" : " on ", printable(host));
}

}  // namespace

std::optional<std::string> findLostRank(std::span<const RankHealth> ranks, double timeout) {
  double waited = 0, held = 0, longestSilence = timeout;
  for (const RankHealth& rank : ranks) {
    if (rank.last.isStopping) longestSilence = std::min(timeout, kStoppingSeconds);
    waited = std::max(waited, rank.last.waitedSeconds);
    held = std::max({held, waited, rank.last.heldSeconds});
  }
  for (const auto& [last, silentSeconds, wasHeard] : ranks) {
    if (wasHeard && std::min(held, silentSeconds) >= longestSilence) {
      return concat(nameOf(last), " has not answered for ", longestSilence,
                    " s: it is frozen, or its host is down or cut off");
    }
    if (std::min(waited, last.stalledSeconds) >= timeout) {
      return concat(nameOf(last), " has done nothing for ", timeout,
                    " s while others wait for it; check its disks, or raise the timeout");
    }
  }
  const auto unheard = std::ranges::find(ranks, false, &RankHealth::wasHeard);
  if (unheard == ranks.end() || std::min(waited, unheard->silentSeconds) < timeout) return {};
  return concat(nameOf(unheard->last), " has never answered, and others have waited for ", timeout,
                " s; if it is only slow, let UDP through between the hosts, or raise the timeout");
}

std::optional<std::string> findDeadlock(std::span<const RankHealth> ranks, double timeout) {
  const auto waited = [](const RankHealth& rank) { return rank.last.waitedSeconds; };
  const auto isSilent = [&](const RankHealth& rank) { return rank.silentSeconds >= timeout / 2; };
  if (waited(std::ranges::min(ranks, {}, waited)) < timeout || std::ranges::any_of(ranks, isSilent))
    return {};
  return concat("every rank has waited for ", timeout, " s, ",
                nameOf(std::ranges::max(ranks, {}, waited).last),
                " the longest: a link or a GPU has hung; if a step takes that long, raise the "
                "timeout");
}

}  // namespace partita::runtime
