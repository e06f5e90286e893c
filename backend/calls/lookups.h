#pragma once

// Lookups of rows that a generated kernel cannot read, and that Step::widen therefore copies.

#include "backend/calls/calls.h"

namespace partita::backend {

// Appends the call, with `out` as its result.
using AddLookup = llvm::function_ref<void(Node* picks, const Size& rows, Node out)>;

// Makes the gather a view of a call's result. False unless it looks up whole rows. `rows` and
// `columns` are the table's, in the gather's factors, and `source` is what the call reads.
bool lookUpWithCall(const Lowering& into, Node& gather, const Factors& rows, const Factors& columns,
                    const Operand& source, AddLookup addCall);

// Likewise if something else reads the table too. If that is a tied head, the CPU may then pack it.
bool lookUpInTiedTable(const Lowering& into, Node& gather, const Readers& readers);

}  // namespace partita::backend
