#pragma once

#include "compiler/import/import_request.h"
#include "compiler/import/onnx/format/model.h"

namespace partita::onnx_import {

using BoundDims = std::map<std::string, int64_t>;

// A size for each symbolic dimension of the inputs. Refuses missing ones and surplus ones.
BoundDims bindDimensions(const std::vector<Port>& inputs, const ImportRequest& options);

Shape boundShape(const Port& input, const BoundDims& dims);

// "--dim batch=2 --dim seq=16"
std::string asFlags(const BoundDims& dims);

}  // namespace partita::onnx_import
