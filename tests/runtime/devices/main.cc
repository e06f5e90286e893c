// Runs every check on whichever device it is linked with:  mpirun -np 4 gpu_selftest [ROUNDS]
// Each round has new inputs. On a GPU the first is queued call by call, the second captured, and
// the rest (one, by default) replayed. Setting PARTITA_SELFTEST_DETERMINISTIC checks the device
// as --deterministic leaves it.

#include <cstdio>
#include <cstdlib>

#include "runtime/core/rank_step.h"
#include "tests/runtime/devices/check.h"

namespace partita::selftest {
namespace {

void say(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

// Each gets a device of its own: one stage, and then pipelines. Two interleaved stages send
// activations and gradients over one link.
std::vector<Manifest> manifestsFor(int ranks) {
  const int second = ranks > 2 && ranks % 2 == 0 ? 2 : 1;
  std::vector<Manifest> all = {
      {.mesh = {{ranks / second, second}}, .groups = {{0}, {1}, {0, 1}, {1, 0}}}};
  if (ranks == 1) return all;
  const int stages = ranks % 2 == 0 ? 2 : ranks;
  for (const ScheduleKind kind : {ScheduleKind::OneForwardOneBackward, ScheduleKind::ZeroBubble}) {
    all.push_back(pipelineManifest({.stages = ranks, .schedule = kind}, 1));
    all.push_back(
        pipelineManifest({.stages = stages, .virtualStages = 2, .schedule = kind}, ranks / stages));
  }
  return all;
}

struct Job {
  std::vector<Check> checks;
  size_t total = 0;  // Over all ranks.
};

// Collectives come first, and all ranks have them; the other checks are dealt out.
Job jobOf(runtime::Device& device, const Manifest& manifest, const runtime::Ranks& ranks) {
  if (!manifest.stages.empty()) return {{pipelineCheck(device, manifest, ranks.rank())}, 1};
  Job job{collectiveChecks(device, manifest.mesh, ranks.rank())};
  job.total = job.checks.size();
  for (const auto& make :
       {productChecks, convolutionChecks, poolChecks, attentionChecks, attentionGradientChecks,
        pagedChecks, samplingChecks, scatterChecks, sortingChecks, recurrentChecks, routingChecks,
        groupedChecks, narrowChecks}) {
    for (Check& check : make(device)) {
      if (job.total++ % ranks.count() == ranks.rank()) job.checks.push_back(std::move(check));
    }
  }
  return job;
}

std::optional<std::string> faultOf(const Check& check, bool wasTaken, const Wanted& wanted) {
  if (wasTaken) return check.out.compare(wanted, check.spare, check.tolerance);
  return check.mayBeRefused ? check.out.compare({}, 0, 0) : "it was refused";
}

// Returns whether all ranks' checks passed.
bool runChecks(const runtime::Ranks& ranks, int rounds, runtime::Device& device,
               const Manifest& manifest, const std::vector<Check>& checks) {
  runtime::RankStep step(device, manifest, ranks.rank());
  std::vector<bool> wasTaken(checks.size());
  std::vector<Wanted> wanted(checks.size());
  bool hasFailed = false;
  for (int round = 0; round < rounds; ++round) {
    for (size_t at = 0; at < checks.size(); ++at) {
      wanted[at] = checks[at].prepare((at * rounds + round) << 32);
      checks[at].out.mark();
    }
    device.run(0, [&] {
      for (size_t at = 0; at < checks.size(); ++at) {
        try {
          wasTaken[at] = checks[at].queue(step);
        } catch (const Error& error) {
          fail(checks[at].name, ": ", error.what());
        }
      }
    });
    for (size_t at = 0; at < checks.size(); ++at) {
      if (const auto fault = faultOf(checks[at], wasTaken[at], wanted[at])) {
        say(concat("FAILED on rank ", ranks.rank(), " in round ", round, ": ", checks[at].name,
                   ": ", *fault));
        hasFailed = true;
      }
    }
  }
  return ranks.largest(hasFailed) == 0;
}

bool runAllChecks(const runtime::Ranks& ranks, int rounds,
                  std::unique_ptr<runtime::Device>& device) {
  size_t total = 0;
  bool hasPassed = true;
  for (const Manifest& manifest : manifestsFor(ranks.count())) {
    device.reset();
    device =
        runtime::makeDevice(ranks, manifest, [](const std::string& note) { say("note: " + note); });
    if (std::getenv("PARTITA_SELFTEST_DETERMINISTIC")) device->makeDeterministic();
    const Job job = jobOf(*device, manifest, ranks);
    hasPassed &= runChecks(ranks, rounds, *device, manifest, job.checks);
    total += job.total;
  }
  if (hasPassed && ranks.isRoot()) {
    std::printf("%zu checks passed on %d ranks\n", total, ranks.count());
  }
  return hasPassed;
}

int runAsRank(int rounds) {
  const runtime::Ranks ranks(MPI_COMM_WORLD);
  std::unique_ptr<runtime::Device> device;
  try {
    return runAllChecks(ranks, rounds, device) ? 0 : 1;
  } catch (const runtime::SharedError& error) {
    if (ranks.isRoot()) say(concat("error: ", error.what()));
    ranks.barrier();
  } catch (const std::exception& error) {
    say(concat("error: rank ", ranks.rank(), ": ", error.what()));
    MPI_Abort(MPI_COMM_WORLD, 3);
  }
  return 3;
}

}  // namespace
}  // namespace partita::selftest

int main(int argc, char** argv) {
  const int rounds = argc == 1 ? 3 : static_cast<int>(std::strtol(argv[1], nullptr, 10));
  if (argc > 2 || rounds < 1) {
    partita::selftest::say("error: the only argument is a number of rounds, from 1");
    return 2;
  }
  int threadSupport = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threadSupport);
  const int status = partita::selftest::runAsRank(rounds);
  MPI_Finalize();
  return status;
}
