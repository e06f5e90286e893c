#pragma once

// The compiled folder's side of abi.h. A verb is a function of a Call that throws Error or
// SharedError; verbs.cc lists them.

#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>

#include "base/tensors/tensor_file.h"
#include "runtime/abi/abi.h"
#include "runtime/core/compiled_folder.h"
#include "runtime/core/device.h"

namespace partita::runtime {

// What a verb opens, and the caller holds until "close".
class ApiObject {
 public:
  virtual ~ApiObject() = default;

  // To the caller, during whichever call is under way. It lasts as long as this object.
  NoteSink notes();

 private:
  friend class Call;
  const PartitaReply* reply_ = nullptr;
};

class Call {
 public:
  // `code` is the library's step; its path is left empty.
  Call(CompiledFolder code, void** object, const PartitaRequest& request,
       const PartitaReply& reply);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  std::string_view verb() const;
  // Refuses any setting but these and those of any load, since a newer caller may ask for more.
  void allowSettings(std::initializer_list<std::string_view> known) const;
  std::optional<std::string> setting(std::string_view key) const;
  // Each value of a setting that may be repeated.
  std::vector<std::string> settings(std::string_view key) const;
  CompiledFolder folder() const;
  MPI_Comm communicator() const;
  JobPolicy policy() const;
  // Copies. It refuses a tensor whose type, shape and size disagree.
  std::vector<HostTensor> tensors() const;

  // Makes the object. Unless `keep` follows, it is destroyed with the call.
  template <class Object>
  Object& open() {
    return static_cast<Object&>(adopt(std::make_unique<Object>()));
  }
  void keep();
  void close();
  template <class Object>
  Object& object() const {
    auto* found = dynamic_cast<Object*>(static_cast<ApiObject*>(*object_));
    if (!found) refuse("the model is not open for ", verb());
    return *found;
  }

  void give(std::string_view key, std::string_view value) const;
  void give(std::string_view key, const HostTensor& tensor) const;

 private:
  ApiObject& adopt(std::unique_ptr<ApiObject> object);

  CompiledFolder code_;
  void** object_;
  const PartitaRequest& request_;
  const PartitaReply& reply_;
  std::unique_ptr<ApiObject> opened_;
};

// Collective. The one setting of a verb that only loads a model. It refuses ranks that load
// different things, which would wait for each other in different collectives.
std::optional<std::filesystem::path> agreedCheckpoint(const Call& call, const Ranks& ranks);

// What the caller's signatureIn reads.
void giveSignature(const Call& call, const Manifest& manifest);

// All of the library's entry point.
void serveCall(const CompiledFolder& code, void** object, const PartitaRequest& request,
               const PartitaReply& reply) noexcept;

}  // namespace partita::runtime
