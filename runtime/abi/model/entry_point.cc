// Alone in its file, so that only a library that has a step links it.

#include "runtime/abi/model/call.h"

extern "C" PartitaCall partitaCall1;

void partitaCall1(void** object, const PartitaRequest* request, const PartitaReply* reply) {
  namespace runtime = partita::runtime;
  runtime::serveCall({{}, runtime::runStep, runtime::kManifestChecksum}, object, *request, *reply);
}
