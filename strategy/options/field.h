#pragma once

// Joins a syntax to a member of Options, or of one of its jobs.

#include <type_traits>

#include "strategy/options/syntax.h"

namespace partita {

struct OptionField : Spelling {
  enum class Stored { Yes, Unreadable, Contradicted };

  bool isRepeatable = false;
  // Sets the member, or adds to it if it is repeatable.
  std::function<Stored(Options&, const std::string&)> store;
  // Nothing if the member is left open.
  std::function<std::vector<std::string>(const Options&)> words;
};

namespace field_detail {

template <class Owner>
constexpr auto jobMember() {
  if constexpr (std::is_same_v<Owner, v1::TrainingJob>) {
    return &Options::training;
  } else {
    return &Options::generation;
  }
}

template <class Owner>
Owner& ownerIn(Options& options) {
  if constexpr (std::is_base_of_v<Owner, Options>) {
    return options;
  } else {
    std::optional<Owner>& job = options.*jobMember<Owner>();
    if (!job) job = Owner();
    return *job;
  }
}

// Null for a job that the options do not have.
template <class Owner>
const Owner* findOwner(const Options& options) {
  if constexpr (std::is_base_of_v<Owner, Options>) {
    return &options;
  } else {
    const std::optional<Owner>& job = options.*jobMember<Owner>();
    return job ? &*job : nullptr;
  }
}

}  // namespace field_detail

// The member may be a value, an optional one, or a vector, set or map of them.
template <class Member, class Owner, class T>
OptionField field(Member Owner::* member, const Syntax<T>& syntax) {
  static constexpr bool kIsList = requires(Member list) { list.begin(); };
  const auto store = [member, parse = syntax.parse](Options& options, const std::string& word) {
    using enum OptionField::Stored;
    const std::optional<T> value = parse(word);
    if (!value) return Unreadable;
    Member& place = field_detail::ownerIn<Owner>(options).*member;
    if constexpr (requires { typename Member::mapped_type; }) {
      if (place.insert(*value).first->second != value->second) return Contradicted;
    } else if constexpr (kIsList) {
      place.insert(place.end(), *value);
    } else {
      const T& plain = *value;  // The member may be optional too.
      place = plain;
    }
    return Yes;
  };
  const auto words = [member, print = syntax.print](const Options& options) {
    std::vector<std::string> all;
    const Owner* owner = field_detail::findOwner<Owner>(options);
    if (owner == nullptr) return all;
    const Member& value = owner->*member;
    if constexpr (kIsList) {
      all.reserve(value.size());
      for (const auto& item : value) all.push_back(print(item));
    } else if constexpr (requires { value.has_value(); }) {
      if (value) all.push_back(print(*value));
    } else if constexpr (std::is_same_v<Member, bool>) {
      if (value) all.push_back(print(value));
    } else {
      all.push_back(print(value));
    }
    return all;
  };
  return {syntax.spelling, kIsList, store, words};
}

}  // namespace partita
