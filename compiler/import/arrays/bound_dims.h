#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace partita::arrays {

using BoundDims = std::map<std::string, int64_t>;

// A size for each symbolic dimension of a model's inputs. Refuses missing ones and surplus ones.
BoundDims bindSymbols(const std::vector<std::string>& symbols, const BoundDims& given,
                      const BoundDims& fallback);

// "--dim batch=2 --dim seq=16"
std::string asFlags(const BoundDims& dims);

}  // namespace partita::arrays
