#pragma once

// Norms of [batch, channels, space...].

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// One value for each of the channels of `x`, shaped to broadcast against it.
Array alongChannels(const Array& values, const Array& x);

struct Affine {
  Array operator()(const Array& x) const;

  std::optional<Array> scale, bias;  // One for each channel.
};

// One for each channel. The variance is the biased one.
struct Moments {
  Array mean, variance;
};

inline int64_t countInChannel(const Array& x) { return x.size() / x.shape[1]; }
// Over the batch and the space.
Moments momentsOf(const Array& x);
Array normalized(const Array& x, const Moments& moments, double epsilon, const Affine& affine);
// `now` while a training program trains, and `stored` while it evaluates.
Array whileTraining(const Array& now, const Array& stored);

// [batch, groups, a group's channels, space...].
Array inGroups(const Array& x, int64_t groups);
// To a mean of 0 and a variance of 1, over all dimensions after the second.
Array standardized(const Array& x, double epsilon);

}  // namespace partita::arrays
