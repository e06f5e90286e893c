#pragma once

// Reading and writing the elements that indices name, in linear work. An index outside its
// dimension is an error: on import if it is known, and otherwise when the program runs.

#include "compiler/import/arrays/known_values.h"

namespace partita::arrays {

enum class Negative { CountsFromEnd, IsError };

void checkIndex(int64_t index, int64_t size, Negative negative = Negative::CountsFromEnd);
// Checks them now, if they are known.
void checkIndices(KnownValues& known, const Array& indices, int64_t size,
                  Negative negative = Negative::CountsFromEnd);
// The same indices, counted from the front, which the program checks if they are read.
Array checked(const Array& indices, int64_t size, Negative negative);

// Some elements of any table of one shape.
class Selection {
 public:
  // numpy.take: the indices' dimensions stand in for `dim`.
  static Selection ofSlices(const Shape& table, const Array& indices, int64_t dim,
                            Negative negative);
  // numpy.take_along_axis. Along the other dimensions, a size of 1 broadcasts.
  static Selection along(const Shape& table, const Array& indices, int64_t dim, Negative negative);
  // table[i, :, j], with a null for each `:`. An index that is known to count through its dimension
  // is not looked up, so `x[arange(n), j]` keeps the rows apart.
  static Selection advanced(KnownValues& known, const Shape& table,
                            const std::vector<std::optional<Array>>& indices);

  // Of what is selected. Updates broadcast to it.
  const Shape& shape() const { return shape_; }

  Array read(const Array& table) const;
  // Of the updates that name one element, the last wins.
  Array overwrite(const Array& table, const Array& updates) const;
  // A table of each element's updates combined, or else the combiner's identity.
  Array combine(Combiner combiner, const Array& updates) const;
  Array combine(Combiner combiner, const Array& table, const Array& updates) const;
  // How often each element is named. It broadcasts to the table.
  Array counts() const;

 private:
  // `indices` count through the table's factors that `selected` lacks.
  Selection(Shape table, ir::Factors ofTable, Shape shape, ir::Factors selected,
            const Array& indices, ir::Factors ofIndices, Negative negative);

  // The least shape to which the indices and `updates` both broadcast, with all the lookups.
  Shape spanOf(const Shape& updates) const;
  // The result has size 1 wherever that span has.
  Array scatter(Combiner combiner, const Array& updates) const;

  Shape table_, shape_;
  ir::Factors ofTable_, selected_, ofIndices_;
  Array indices_;
  bool wraps_;
};

// torch.gather, and ONNX's GatherElements: the indices may cover only a corner of the table.
Array gatherElements(const Array& table, const Array& indices, int64_t dim, Negative negative);
// The reverse: `write` changes that corner.
Array scatterElements(const Array& table, const Array& indices, int64_t dim, Negative negative,
                      llvm::function_ref<Array(const Selection&, const Array& corner)> write);

// Rows of a table. The row `padding` gets no gradient.
Array embed(const Array& table, const Array& indices, std::optional<int64_t> padding);

}  // namespace partita::arrays
