#pragma once

// Pools over a tensor's last dimensions. Padding is never the largest, and adds nothing to a sum.

#include "compiler/import/arrays/windows.h"

namespace partita::arrays {

struct Pool {
  // Window o of `counts` over n elements goes from floor(o n / count) to ceil((o + 1) n / count).
  static Pool adaptive(const Array& x, const Shape& counts);

  // Of equal elements, the first gets the gradient.
  Array max() const;
  // Where that lies in the flattened space.
  Array argmax() const;
  Array sum(double scale = 1) const;
  // `All` also counts what a window overhangs the padding by.
  enum class Counted { Elements, Padding, All };
  Outcome average(Counted counted) const;

  Array x;
  Slidings slidings;
  bool isAdaptive = false;
};

}  // namespace partita::arrays
