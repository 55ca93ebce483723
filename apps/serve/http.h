// HTTP messages as plain data, between a transport and the service.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace serve {

constexpr int kOk = 200;
constexpr int kBadRequest = 400;
constexpr int kUnauthorized = 401;
constexpr int kNotFound = 404;
constexpr int kMethodNotAllowed = 405;
constexpr int kRequestTimeout = 408;
constexpr int kTooLarge = 413;
constexpr int kUnsupportedMediaType = 415;
constexpr int kTooManyRequests = 429;
constexpr int kHeadersTooLarge = 431;
constexpr int kInternalError = 500;
constexpr int kUnavailable = 503;

constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

// A header that is absent is empty.
struct Request {
  std::string method;
  std::string target;  // As it was sent, with its percent escapes.
  std::string authorization, content_encoding, json_length;
  std::string body;
};

struct Response {
  int status = kOk;
  std::string body;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;  // Never any text of a client's or of a model's.
};

// {"error": message}
Response error_response(int status, const std::string& message);

// Takes a function that makes the response, so that the transport chooses the thread that does the encoding.
using Respond = std::function<void(std::function<Response()>)>;

}  // namespace serve
