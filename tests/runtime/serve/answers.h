#pragma once

#include <gtest/gtest.h>

#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

namespace partita {

inline std::string requestLine(const nlohmann::json& id, const std::vector<int32_t>& prompt,
                               int64_t count, nlohmann::json more = nlohmann::json::object()) {
  more.update({{"id", id}, {"prompt_ids", prompt}, {"max_new_tokens", count}});
  return more.dump() + "\n";
}

// By id. None of the requests streams.
inline std::map<nlohmann::json, nlohmann::json> answersIn(const std::string& text) {
  std::map<nlohmann::json, nlohmann::json> answers;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const nlohmann::json answer = nlohmann::json::parse(line);
    EXPECT_TRUE(answers.emplace(answer.at("id"), answer).second) << "a second answer: " << line;
  }
  return answers;
}

}  // namespace partita
