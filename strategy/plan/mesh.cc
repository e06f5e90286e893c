#include "strategy/plan/mesh.h"

#include <algorithm>
#include <numeric>

#include "base/support/error.h"

namespace partita {

Shape primeFactorsOf(int64_t number) {
  Shape primes;
  for (int64_t prime = 2; prime * prime <= number; ++prime) {
    for (; number % prime == 0; number /= prime) primes.push_back(prime);
  }
  if (number > 1) primes.push_back(number);
  std::ranges::reverse(primes);
  return primes;
}

Shape divisorsOf(int64_t number) {
  Shape divisors;
  for (int64_t divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    divisors.push_back(divisor);
    if (divisor * divisor < number) divisors.push_back(number / divisor);
  }
  std::ranges::sort(divisors);
  return divisors;
}

Mesh meshFor(int64_t devices, const Cluster& cluster) {
  Mesh mesh;
  for (const Link& link : cluster.links) {
    const Shape primes = primeFactorsOf(std::gcd(devices, link.devices) / mesh.deviceCount());
    mesh.sizes.insert(mesh.sizes.begin(), primes.begin(), primes.end());
  }
  return mesh;
}

Axes takeAxes(const Mesh& mesh, Axes& free, int64_t count) {
  Axes taken;
  for (size_t at = free.size(); at-- > 0;) {
    if (count % mesh.sizes[free[at]] != 0) continue;
    count /= mesh.sizes[free[at]];
    taken.insert(taken.begin(), free[at]);
    free.erase(free.begin() + at);
  }
  if (count != 1)
    fail("the mesh ", toString(mesh.sizes), " has no axes left for ", count, " slices");
  return taken;
}

std::vector<Axes> takeAxes(const Mesh& mesh, Axes& free, const Shape& counts) {
  std::vector<Axes> taken(counts.size());
  for (size_t at = counts.size(); at-- > 0;) taken[at] = takeAxes(mesh, free, counts[at]);
  return taken;
}

Shape countsOf(const Mesh& mesh, const std::vector<Axes>& axes) {
  Shape counts;
  for (const Axes& some : axes) counts.push_back(mesh.size(some));
  return counts;
}

bool areDistinctAxes(const Mesh& mesh, const std::vector<Axes>& axes) {
  Axes free = mesh.allAxes();
  return std::ranges::all_of(Layout{axes}.usedAxes(),
                             [&](int axis) { return std::erase(free, axis) == 1; });
}

}  // namespace partita
