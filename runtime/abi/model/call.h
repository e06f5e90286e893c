#pragma once

// The compiled folder's side of abi.h. A verb is a function of a Call that throws Error or
// SharedError; verbs.cc lists them.

#include <memory>
#include <optional>
#include <string_view>

#include "base/tensors/tensor_file.h"
#include "runtime/abi/abi.h"
#include "runtime/core/compiled_folder.h"
#include "runtime/core/loaded_step.h"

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

// One whose weights the caller may read and write.
class WeightsOwner : public ApiObject {
 public:
  virtual LoadedStep& loaded() = 0;
  virtual void readWeights(const WholeResults& results) = 0;
  virtual void writeWeights(const std::vector<LentTensor>& tensors) = 0;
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
  void allowSettings(const std::vector<std::string_view>& known) const;
  std::optional<std::string> setting(std::string_view key) const;
  // Each value of a setting that may be repeated.
  std::vector<std::string> settings(std::string_view key) const;
  CompiledFolder folder() const;
  MPI_Comm communicator() const;
  JobPolicy policy() const;
  // They refuse a tensor whose type, shape and size disagree.
  std::vector<LentTensor> lentTensors() const;
  std::vector<HostTensor> tensors() const;
  // With the setting "results", that many of the last tensors are not among those, but room that
  // the verb fills. With "shared_memory", all tensors are the same memory on every rank.
  WholeResults results() const;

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
  void give(std::string_view key, const LentTensor& tensor) const;

 private:
  ApiObject& adopt(std::unique_ptr<ApiObject> object);
  int64_t resultCount() const;

  CompiledFolder code_;
  void** object_;
  const PartitaRequest& request_;
  const PartitaReply& reply_;
  std::unique_ptr<ApiObject> opened_;
};

// Collective. Refuses ranks that differ in their verb or in these settings: they would train copies
// that drift apart, or wait in other collectives. It then runs `work`, whose refusal all share.
void agreeOn(const Ranks& ranks, const Call& call, const std::vector<std::string_view>& keys,
             const std::function<void()>& work);
// The same, for a verb to which every rank gives the same whole tensors. `work` gets them.
void agreeOnWhole(const Ranks& ranks, const Call& call, std::vector<std::string_view> keys,
                  const std::function<void(std::vector<LentTensor>)>& work);

// Collective. The one setting of a verb that only loads a model. It refuses ranks that load
// different things, which would wait for each other in different collectives.
std::optional<std::filesystem::path> agreedCheckpoint(const Call& call, const Ranks& ranks);

// The signature's, without values.
std::vector<LentTensor> outputsOf(const Manifest& manifest);
// What the caller's signatureIn reads.
void giveSignature(const Call& call, const Manifest& manifest);

// All of the library's entry point.
void serveCall(const CompiledFolder& code, void** object, const PartitaRequest& request,
               const PartitaReply& reply) noexcept;

}  // namespace partita::runtime
