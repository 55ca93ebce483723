#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <random>

#include "base/hash.h"
#include "ir/attributes.h"
#include "ir/builder.h"
#include "ir/text.h"

namespace cam::ir {
namespace {

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxElements = int64_t{1} << 28;

template <class... Args>
[[noreturn]] void refuse(Pattern<Args...> pattern, const Args&... arguments) {
  throw Error(ErrorKind::kInvalidModel, str(pattern, arguments...));
}

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  int64_t line() const { return 1 + std::count(text_.begin(), text_.begin() + static_cast<int64_t>(at_), '\n'); }
  size_t place() const { return at_; }
  void rewind(size_t place) { at_ = place; }

  // The next character that is not a space or a comment; 0 at the end.
  char peek() {
    while (at_ < text_.size() && (text_[at_] == ' ' || text_[at_] == '\t' || text_[at_] == '\r')) ++at_;
    if (at_ < text_.size() && text_[at_] == '#') at_ = std::min(text_.find('\n', at_), text_.size());
    return at_ < text_.size() ? text_[at_] : '\0';
  }
  bool accept(char c) {
    if (peek() != c) return false;
    ++at_;
    return true;
  }
  void expect(char c) {
    if (!accept(c)) refuse("expected '{}'", c);
  }
  bool at_word() { return std::isalpha(static_cast<unsigned char>(peek())) != 0 || peek() == '_'; }
  bool at_statement_end() { return peek() == '\n' || peek() == ';' || peek() == '}' || peek() == '\0'; }
  void skip_blank_lines() {
    while (accept('\n') || accept(';')) {
    }
  }

  std::string word() {
    if (!at_word()) refuse("expected a name");
    const size_t start = at_;
    while (at_ < text_.size() && (std::isalnum(static_cast<unsigned char>(text_[at_])) != 0 || text_[at_] == '_'))
      ++at_;
    return std::string(text_.substr(start, at_ - start));
  }
  bool accept_word(std::string_view wanted) {
    const size_t start = at_;
    if (at_word() && word() == wanted) return true;
    at_ = start;
    return false;
  }
  // Whether a word comes next, followed by one of `marks`.
  bool at_word_before(std::string_view marks) {
    const size_t start = at_;
    const bool found = at_word() && !word().empty() && marks.find(peek()) != std::string_view::npos;
    at_ = start;
    return found;
  }

  template <class T>
  T number() {
    if (accept_word("true")) return 1;
    if (accept_word("false")) return 0;
    peek();
    T value{};
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
    if (error != std::errc()) refuse("expected a number");
    at_ = end - text_.data();
    return value;
  }

  std::string text() {
    if (!accept('"')) return word();
    std::string result;
    for (; at_ < text_.size() && text_[at_] != '"'; ++at_) {
      int byte = static_cast<unsigned char>(text_[at_]);
      if (byte == '\\' && at_ + 2 < text_.size()) {
        std::from_chars(text_.data() + at_ + 1, text_.data() + at_ + 3, byte, 16);
        at_ += 2;
      }
      result += static_cast<char>(byte);
    }
    expect('"');
    return result;
  }

  void list(char open, char close, const std::function<void()>& item) {
    expect(open);
    if (accept(close)) return;
    do {
      skip_blank_lines();
      item();
    } while (accept(','));
    expect(close);
  }

 private:
  std::string_view text_;
  size_t at_ = 0;
};

struct Result {
  std::string name;
  std::optional<DataType> element;
  std::optional<Shape> shape;
};

void complete_window(Window& window, const Values& inputs, std::optional<Shape> after, bool transposed) {
  if (inputs.empty() || inputs[0].rank() < 3) return;
  const size_t rank = inputs[0].rank() - 2;
  if (window.size.empty() && inputs.size() == 2 && is_static(inputs[1].shape())) {
    for (int k = 1; k + 1 < inputs[1].rank(); ++k) window.size.push_back(inputs[1].dim(k).value());
  }
  window.strides.resize(rank, 1);
  window.dilations.resize(rank, 1);
  window.before.resize(rank, 0);
  if (!window.output.empty() || window.size.size() != rank) return;
  if (!after) after = window.before;
  after->resize(rank, 0);
  for (size_t k = 0; k < rank; ++k) {
    const Dim slack = (Dim(window.size[k]) - 1) * window.dilations[k] + 1 - window.before[k] - (*after)[k];
    const Dim& size = inputs[0].shape()[k + 1];
    window.output.push_back(transposed ? (size - 1) * window.strides[k] + slack
                                       : floor_div(size - slack, window.strides[k]) + 1);
  }
}

// Fills in what text.h says may be left out.
Op completed(const Op& op, const Values& inputs, const std::optional<Shape>& after) {
  const size_t rank = inputs.empty() ? 0 : inputs[0].rank();
  if (op.is<Conv>()) {
    Conv conv = op.get<Conv>();
    complete_window(conv.window, inputs, after, conv.transposed);
    return conv;
  }
  if (op.is<Pool>()) {
    Pool pool = op.get<Pool>();
    complete_window(pool.window, inputs, after, false);
    return pool;
  }
  if (op.is<Slice>()) {
    Slice slice = op.get<Slice>();
    slice.starts.resize(rank, 0);
    slice.steps.resize(rank, 1);
    return slice;
  }
  if (op.is<Pad>()) {
    Pad pad = op.get<Pad>();
    pad.before.resize(rank, 0);
    pad.after.resize(rank, 0);
    return pad;
  }
  return op;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Graph parse_graph() {
    try {
      for (in_.skip_blank_lines(); in_.peek() != '\0'; in_.skip_blank_lines()) {
        parse_top_statement();
        if (!in_.at_statement_end()) refuse("unexpected '{}'", in_.peek());
      }
    } catch (const Error& error) {
      refuse("line {}: {}", in_.line(), error.what());
    }
    if (graph_.profiles.empty()) graph_.profiles.push_back(input_symbols());
    validate(graph_);
    return std::move(graph_);
  }

 private:
  void descend() {
    if (++depth_ > kMaxDepth) refuse("it nests more than {} deep", kMaxDepth);
  }

  Profile input_symbols() const {
    Profile profile;
    for (const Symbol& symbol : graph_.symbols) {
      bool used = false;
      for (size_t k = 0; k < graph_.inputs.size(); ++k) {
        used = used || std::ranges::count(graph_.inputs[k].value_symbols, symbol.id) > 0;
        for (const Dim& dim : graph_.body.parameters[k].shape()) used = used || dim.uses_symbol(symbol.id);
      }
      if (used) profile.push_back(symbol);
    }
    return profile;
  }

  const Symbol& symbol_named(const std::string& name) {
    const auto found = std::ranges::find(graph_.symbols, name, &Symbol::name);
    if (found != graph_.symbols.end()) return *found;
    if (!in_input_) refuse("there is no symbol '{}'", name);
    Builder(graph_).new_symbol(name, 1, 4, 16);
    return graph_.symbols.back();
  }

  Symbol parse_range(Symbol symbol) {
    symbol.min = in_.number<int64_t>();
    in_.expect(':');
    symbol.typical = in_.number<int64_t>();
    in_.expect(':');
    symbol.max = in_.accept_word("inf") ? kUnbounded : in_.number<int64_t>();
    if (symbol.min > symbol.typical || symbol.typical > symbol.max) refuse("a range must ascend");
    return symbol;
  }

  Dim parse_factor() {
    if (in_.accept('(')) {
      Dim inner = parse_dim();
      in_.expect(')');
      return inner;
    }
    if (!in_.at_word()) return in_.number<int64_t>();
    const std::string name = in_.word();
    if (name != "min" && name != "max") return Dim::symbol(symbol_named(name));
    in_.expect('(');
    const Dim left = parse_dim();
    in_.expect(',');
    const Dim right = parse_dim();
    in_.expect(')');
    return name == "min" ? min(left, right) : max(left, right);
  }

  Dim parse_term() {
    for (Dim term = parse_factor();;) {
      if (in_.accept('*')) {
        term = term * parse_factor();
      } else if (in_.accept('/')) {
        term = floor_div(term, parse_factor());
      } else if (in_.accept('%')) {
        term = mod(term, parse_factor());
      } else {
        return term;
      }
    }
  }

  Dim parse_dim() {
    descend();
    Dim sum = parse_term();
    while (in_.peek() == '+' || in_.peek() == '-') {
      const bool subtracts = in_.accept('-') || !in_.accept('+');
      sum = subtracts ? sum - parse_term() : sum + parse_term();
    }
    --depth_;
    return sum;
  }

  Shape parse_shape() {
    Shape shape;
    in_.list('[', ']', [&] { shape.push_back(parse_dim()); });
    return shape;
  }

  Sizes parse_integers() {
    Sizes values;
    in_.list('[', ']', [&] { values.push_back(in_.at_word() ? symbol_named(in_.word()).id : in_.number<int64_t>()); });
    return values;
  }

  DataType parse_element() {
    const std::string name = in_.word();
    const std::optional<DataType> type = parse_data_type(name);
    if (!type) refuse("there is no type '{}'", name);
    return *type;
  }

  Tensor parse_empty_tensor() {
    const DataType type = parse_element();
    const Sizes sizes = parse_integers();
    if (cam::element_count(sizes) > kMaxElements) refuse("a constant is too large");
    return {type, sizes};
  }

  void parse_element_of(Tensor& tensor, int64_t place) {
    if (is_float(tensor.type())) {
      tensor.set_double(place, in_.number<double>());
    } else {
      tensor.set_integer(place, in_.number<int64_t>());
    }
  }

  Tensor parse_tensor() {
    Tensor tensor = parse_empty_tensor();
    int64_t count = 0;
    in_.list('{', '}', [&] {
      if (count == tensor.count()) refuse("a constant has too many values");
      parse_element_of(tensor, count++);
    });
    if (count != 1 && count != tensor.count()) refuse("a constant has too few values");
    const int size = byte_size(tensor.type());
    for (; count < tensor.count(); ++count) std::copy_n(tensor.data(), size, tensor.mutable_data() + count * size);
    return tensor;
  }

  Tensor parse_random(uint64_t seed) {
    Tensor tensor = parse_empty_tensor();
    double low = is_float(tensor.type()) ? -1 : 0;
    double high = 1;
    for (const auto& [name, bound] : {std::pair{"low", &low}, std::pair{"high", &high}}) {
      if (!in_.accept_word(name)) continue;
      in_.expect('=');
      *bound = in_.number<double>();
    }
    std::mt19937_64 random(seed);
    for (int64_t k = 0; k < tensor.count(); ++k) {
      const double unit = std::ldexp(static_cast<double>(random() >> 11), -53);
      tensor.set_double(
          k, is_float(tensor.type()) ? low + unit * (high - low) : std::floor(low + unit * (high - low + 1)));
    }
    return tensor;
  }

  Value parse_literal(Builder& b, DataType type) {
    Tensor tensor(type, {});
    parse_element_of(tensor, 0);
    return b.constant(tensor);
  }

  // None for a bare number, whose type its neighbours decide.
  Value parse_operand(Builder& b) {
    const size_t start = in_.place();
    const std::string name = in_.at_word() ? in_.word() : "";
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (name == "true" || name == "false") return b.integer(DataType::kBool, name == "true" ? 1 : 0);
    if (const std::optional<DataType> type = parse_data_type(name); type && in_.accept('(')) {
      const Value literal = parse_literal(b, *type);
      in_.expect(')');
      return literal;
    }
    if (!name.empty() && name != "inf" && name != "nan") refuse("there is no value '{}'", name);
    in_.rewind(start);
    in_.number<double>();
    return {};
  }

  Values parse_operands(Builder& b) {
    Values values;
    if (in_.at_statement_end() || in_.peek() == '{' || in_.at_word_before("=")) return values;
    std::vector<size_t> starts;
    do {
      starts.push_back(in_.place());
      values.push_back(parse_operand(b));
    } while (in_.accept(','));
    const size_t end = in_.place();
    const auto typed = std::ranges::find_if(values, [](const Value& x) { return x && x.type() != DataType::kBool; });
    const DataType type = typed != values.end() ? typed->type() : DataType::kF32;
    for (size_t k = 0; k < values.size(); ++k) {
      in_.rewind(starts[k]);
      if (!values[k]) values[k] = parse_literal(b, type);
    }
    in_.rewind(end);
    return values;
  }

  void parse_value_of(Attribute& attribute) {
    switch (attribute.kind) {
      case Attribute::Kind::kInteger: attribute.integer = in_.number<int64_t>(); break;
      case Attribute::Kind::kReal: attribute.real = in_.number<double>(); break;
      case Attribute::Kind::kText: attribute.text = in_.text(); break;
      case Attribute::Kind::kIntegers: attribute.integers = parse_integers(); break;
      case Attribute::Kind::kDim: attribute.dim = parse_dim(); break;
      case Attribute::Kind::kDims: attribute.dims = parse_shape(); break;
      case Attribute::Kind::kTensor: attribute.tensor = parse_tensor(); break;
    }
  }

  Op parse_attributes(OpKind kind, const Values& inputs) {
    Attributes attributes = attributes_of(make_op(kind, {}));
    std::optional<Shape> after;
    while (in_.at_word()) {
      const std::string name = in_.word();
      in_.expect('=');
      if (const auto found = std::ranges::find(attributes, name, &Attribute::name); found != attributes.end()) {
        parse_value_of(*found);
      } else if (name == "after" && (kind == OpKind::kConv || kind == OpKind::kPool)) {
        after = parse_shape();
      } else {
        refuse("{} has no attribute '{}'", kind, name);
      }
    }
    return completed(make_op(kind, attributes), inputs, after);
  }

  Block parse_block() {
    descend();
    Block block;
    Builder b(graph_, block);
    const auto outer = values_;
    for (in_.skip_blank_lines(); !in_.accept_word("yield"); in_.skip_blank_lines()) parse_node(b);
    block.results = parse_operands(b);
    in_.skip_blank_lines();
    in_.expect('}');
    values_ = outer;
    --depth_;
    return block;
  }

  std::vector<Result> parse_results() {
    std::vector<Result> results;
    if (!in_.at_word_before(":,=")) return results;
    do {
      Result& result = results.emplace_back(Result{in_.word()});
      if (!in_.accept(':')) continue;
      result.element = parse_element();
      if (in_.peek() == '[') result.shape = parse_shape();
    } while (in_.accept(','));
    in_.expect('=');
    return results;
  }

  // For the operators whose types are not inferred.
  void add_declared(Builder& b, const Op& op, const Values& inputs, const std::vector<Result>& results) {
    std::vector<Block> blocks;
    while (in_.accept('{')) blocks.push_back(parse_block());
    Values like;
    if (!blocks.empty()) like = op.is<Loop>() ? blocks[0].parameters : blocks[0].results;
    std::vector<TensorType> types;
    for (size_t k = 0; k < results.size(); ++k) {
      if (!results[k].shape && k >= like.size()) refuse("'{}' needs a type", results[k].name);
      types.push_back(results[k].shape ? TensorType{} : like[k].tensor_type());
    }
    const Node& node = b.add_node(op, inputs, std::move(types), std::move(blocks));
    if (op.is<Parameter>()) b.block().parameters.push_back(node.output());
  }

  void add_operation(Builder& b, const std::vector<Result>& results) {
    const std::string name = in_.word();
    if (name == "constant" || name == "random") {
      b.constant(name == "constant" ? parse_tensor() : parse_random(hash64(results.empty() ? "" : results[0].name)));
      return;
    }
    const std::optional<Scalar> scalar = parse_scalar(name);
    const std::optional<OpKind> kind = parse_op_kind(name == "matmul" ? "mat_mul" : name);
    if (!scalar && !kind) refuse("there is no operator '{}'", name);
    const Values inputs = parse_operands(b);
    if (scalar) {
      b.pointwise(*scalar, inputs);
    } else if (const Op op = parse_attributes(*kind, inputs);
               op.is<Parameter>() || op.is<Custom>() || op.is<If>() || op.is<Loop>()) {
      add_declared(b, op, inputs, results);
    } else {
      b.add_all(op, inputs);
    }
  }

  void parse_node(Builder& b) {
    const std::vector<Result> results = parse_results();
    const auto source = static_cast<int32_t>(graph_.sources.size());
    const size_t start = in_.place();
    graph_.sources.push_back({results.empty() ? str("node{}", source) : results[0].name, in_.word()});
    in_.rewind(start);
    b.set_origin({source});
    add_operation(b, results);

    Node& node = *b.block().nodes.back();
    if (node.outputs.size() != results.size()) refuse("{} has {} results", node.op.kind(), node.outputs.size());
    for (size_t k = 0; k < results.size(); ++k) {
      TensorType& type = node.outputs[k];
      type = {results[k].element.value_or(type.element), results[k].shape.value_or(type.shape)};
      node.tensor_names.push_back(results[k].name);
      values_[results[k].name] = node.output(static_cast<int>(k));
    }
  }

  void parse_input(Builder& b) {
    in_input_ = true;
    const std::string name = in_.word();
    in_.expect(':');
    const DataType element = parse_element();
    values_[name] = b.parameter({element, parse_shape()});
    GraphInput& input = graph_.inputs.emplace_back(GraphInput{in_.accept_word("as") ? in_.text() : name});
    graph_.body.nodes.back()->tensor_names = {input.name};
    if (in_.accept_word("values")) {
      in_.expect('=');
      for (const int64_t id : parse_integers()) input.value_symbols.push_back(static_cast<SymbolId>(id));
    }
    in_input_ = false;
  }

  void parse_output(Builder& b) {
    const size_t start = in_.place();
    const std::string name = in_.word();
    in_.rewind(start);
    const Value value = parse_operand(b);
    if (!value) refuse("an output needs a type");
    graph_.body.results.push_back(value);
    graph_.output_names.push_back(in_.accept_word("as") ? in_.text() : name);
  }

  void parse_top_statement() {
    Builder b(graph_);
    if (in_.accept_word("symbol")) {
      graph_.symbols.push_back(parse_range({static_cast<SymbolId>(graph_.symbols.size()), in_.word()}));
    } else if (in_.accept_word("profile")) {
      Profile& profile = graph_.profiles.emplace_back();
      while (in_.at_word()) profile.push_back(parse_range(symbol_named(in_.word())));
    } else if (in_.accept_word("input")) {
      do parse_input(b);
      while (in_.accept(','));
    } else if (in_.accept_word("output")) {
      do parse_output(b);
      while (in_.accept(','));
    } else {
      parse_node(b);
    }
  }

  Scanner in_;
  Graph graph_;
  std::map<std::string, Value> values_;
  bool in_input_ = false;
  int depth_ = 0;
};

}  // namespace

Graph parse(std::string_view text) { return Parser(text).parse_graph(); }

}  // namespace cam::ir
