#include "runtime/serve/request.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/runtime/serve/toy_model.h"

namespace partita::runtime {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

std::string with(const std::string& more) {
  return R"({"id": "a", "prompt_ids": [1, 2], "max_new_tokens": 3, )" + more + "}";
}

Request accepted(const std::string& line) {
  return std::get<Request>(parseRequest(line, toy::limits(4, {9})));
}

void expectRefusal(const std::string& line, const nlohmann::json& id, const std::string& reason,
                   int64_t cachePages = 4) {
  SCOPED_TRACE(line.substr(0, 200));
  const auto parsed = parseRequest(line, toy::limits(cachePages));
  ASSERT_TRUE(std::holds_alternative<RefusedRequest>(parsed));
  const auto answer = nlohmann::json::parse(refusalLine(std::get<RefusedRequest>(parsed), 12));
  EXPECT_EQ(answer.at("id"), id);
  EXPECT_EQ(answer.at("line"), 12);
  EXPECT_THAT(answer.at("error").get<std::string>(), HasSubstr(reason));
}

// The temperature, top_k, top_p and min_p.
std::tuple<double, int64_t, double, double> samplingWith(const std::string& more,
                                                         const DecodingRules& rules = {}) {
  const v1::Sampling sampling =
      std::get<Request>(parseRequest(with(more), toy::limits(), rules)).sampling;
  return {sampling.temperature, sampling.topK, sampling.topP, sampling.minP};
}

TEST(Requests, ThatSampleTakeWhatTheyLeaveOutFromTheModel) {
  const DecodingRules rules = {.temperature = 0.5, .topP = 0.75, .minP = 0.25, .topK = 20};
  EXPECT_EQ(std::get<0>(samplingWith(R"("seed": 4)", rules)), 0);
  EXPECT_THAT(samplingWith(R"("do_sample": true)", rules), FieldsAre(0.5, 20, 0.75, 0.25));
  EXPECT_THAT(samplingWith(R"("temperature": 2, "top_k": 0)", rules), FieldsAre(2, 0, 0.75, 0.25));
  EXPECT_THAT(samplingWith(R"("do_sample": true, "top_p": 0.5)", {.temperature = 0}),
              FieldsAre(1, 0, 0.5, 0));
}

TEST(Requests, CannotSampleIfTheModelHasAFilterThatTheSamplerLacks) {
  const DecodingRules rules = {.unsupportedInSampling = "typical_p"};
  EXPECT_EQ(std::get<0>(samplingWith(R"("seed": 4)", rules)), 0);
  const auto sampled = parseRequest(with(R"("top_k": 4)"), toy::limits(), rules);
  EXPECT_THAT(std::get<RefusedRequest>(sampled).reason, HasSubstr("typical_p"));
}

TEST(Requests, AreGreedyUnlessTheySetHowToSample) {
  EXPECT_THAT(samplingWith(R"("seed": 4)"), FieldsAre(0, 0, 1, 0));
  EXPECT_THAT(samplingWith(R"("top_k": 4)"), FieldsAre(1, 4, 1, 0));
  EXPECT_THAT(samplingWith(R"("top_p": 0.5)"), FieldsAre(1, 0, 0.5, 0));
  EXPECT_THAT(samplingWith(R"("min_p": 0.5)"), FieldsAre(1, 0, 1, 0.5));
  EXPECT_THAT(samplingWith(R"("top_p": 0.5, "temperature": 0)"), FieldsAre(0, 0, 0.5, 0));
  EXPECT_THAT(samplingWith(R"("top_p": 0.5, "do_sample": false)"), FieldsAre(0, 0, 0.5, 0));
  EXPECT_EQ(accepted(with(R"("seed": 4)")).sampling.seed, 4);
  EXPECT_EQ(accepted(with(R"("seed": 18446744073709551615)")).sampling.seed, UINT64_MAX);
}

TEST(Requests, WithoutASeedDrawFromTheirId) {
  const auto seedOf = [](const std::string& id) {
    return accepted(R"({"prompt_ids": [1], "max_new_tokens": 1, "id": )" + id + "}").sampling.seed;
  };
  EXPECT_EQ(seedOf("1"), seedOf("1"));
  EXPECT_NE(seedOf("1"), seedOf("2"));
}

TEST(Requests, StopAtTheirOwnTokensAndTheModels) {
  EXPECT_THAT(accepted(with(R"("stop_ids": [4])")).stopIds, ElementsAre(4, 9));
}

TEST(Requests, MayBeWrittenAsTablesAndEditorsWriteThem) {
  const Request request = accepted(
      "\xef\xbb\xbf{\"id\":7,\"prompt_ids\":[1.0,2],\"max_new_tokens\":3.0,\"top_k\":null}\r");
  EXPECT_EQ(request.id, "7");
  EXPECT_THAT(request.tokens, ElementsAre(1, 2));
  EXPECT_EQ(request.maxNewTokens, 3);
  EXPECT_EQ(request.sampling.temperature, 0);
}

TEST(Requests, AnIdComesBackAsItWent) {
  const nlohmann::json id = "\"}\n\\ \x1b[2J é";
  Request request =
      accepted(nlohmann::json{{"id", id}, {"prompt_ids", {1}}, {"max_new_tokens", 1}}.dump());
  request.tokens.push_back(6);
  for (const std::string& line : {tokenLine(request), answerLine(request)}) {
    EXPECT_EQ(line.find('\n'), line.size() - 1);
    EXPECT_EQ(nlohmann::json::parse(line).at("id"), id);
  }
}

TEST(Requests, AFaultyFieldIsNamedWithItsValue) {
  expectRefusal(with(R"("temprature": 1)"), "a", "did you mean temperature?");
  expectRefusal(with(R"("beams": 2)"), "a", "unknown key \"beams\"; the keys are id, ");
  expectRefusal(with(R"("temperature": -1)"), "a", "temperature is -1");
  expectRefusal(with(R"("temperature": "hot")"), "a", "temperature is \"hot\"");
  expectRefusal(with(R"("top_p": 1.5)"), "a", "top_p is 1.5");
  expectRefusal(with(R"("min_p": 1.5)"), "a", "min_p is 1.5");
  expectRefusal(with(R"("repetition_penalty": 0)"), "a", "repetition_penalty is 0");
  expectRefusal(with(R"("top_k": 2.5)"), "a", "top_k is 2.5");
  expectRefusal(with(R"("stop_ids": [50])"), "a", "stop_ids[0] is 50");
  expectRefusal(with(R"("stream": 1)"), "a", "stream is 1");
  expectRefusal(R"({"id": 3, "prompt_ids": [], "max_new_tokens": 1})", 3, "is empty");
  expectRefusal(R"({"id": 3, "prompt_ids": [1]})", 3, "max_new_tokens is missing");
  expectRefusal(R"({"id": 3, "prompt_ids": [1], "max_new_tokens": -1})", 3, "is -1");
  expectRefusal(R"({"id": 3, "prompt_ids": [1, 4294967297]})", 3, "[1] is 4294967297");
  expectRefusal(R"({"prompt_ids": [[1]], "id": 3})", 3, "prompt_ids[0] is a list");
}

TEST(Requests, MustFitInTheContextAndInTheCache) {
  const auto asking = [](int count) {
    return R"({"id": 0, "prompt_ids": [1, 2], "max_new_tokens": )" + std::to_string(count) + "}";
  };
  EXPECT_EQ(accepted(asking(62)).maxNewTokens, 62);
  expectRefusal(asking(63), 0, "the cache holds 64");
  expectRefusal(asking(127), 0, "the context holds 128", 100);
  for (const int64_t window : {48, 49}) {
    ProgramGeneration limits = toy::limits(4);
    limits.window = window;
    EXPECT_EQ(std::holds_alternative<Request>(parseRequest(asking(100), limits)), window == 48);
  }
}

TEST(Requests, AMalformedLineKeepsItsIdIfItHasOne) {
  expectRefusal(R"({"id": "cut", "prompt_ids": [1,)", "cut", "not JSON");
  expectRefusal(with(R"("top_p": 1e999)"), "a", "too large");
  expectRefusal(with(R"("seed": 1)") + std::string(1, '\0') + "x", "a", "not UTF-8");
  expectRefusal(with(std::string(kLongestRequestBytes, ' ')), "a", "longer than 16 MiB");
  expectRefusal("{\"id\": \"\xff\"}", nullptr, "not UTF-8");
  expectRefusal(R"({"inner": {"id": 1}, )", nullptr, "line 12: ");
  expectRefusal(R"({"prompt_ids": [1], "max_new_tokens": 1})", nullptr, "id is missing");
  expectRefusal(R"({"id": [1]})", nullptr, "id is a list");
  expectRefusal(std::string(100000, '[') + std::string(100000, ']'), nullptr, "holds a list");
}

}  // namespace
}  // namespace partita::runtime
