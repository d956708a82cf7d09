#pragma once

// One parser and one printer for both expression languages, each of which is a table of spellings.

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/parse/lexer.hpp"
#include "core/parse/names.hpp"

namespace kernmill {

/// How tightly an operator binds, the loosest first. Names and numbers bind as calls do.
enum class Binding { logical_or, logical_and, equality, comparison, sum, product, prefix, call };

template <class Op>
struct Spelling {
  Op op;
  std::string_view text;
  Binding binding = Binding::call;
  size_t operands = 2;
  bool is_reserved = true;  ///< A function that is not may also name a value.
};

/// `Node` has an `op`, a `name` and `operands`.
template <class Node>
struct Grammar {
  using Op = Node::Op;

  std::span<const Spelling<Op>> spellings;
  /// Makes a node of a number or a name, or fails through the lexer.
  Node (*read_leaf)(const Token& token, const Lexer& lexer);
  std::string (*write_leaf)(const Node& node);

  /// Null for the op of a leaf.
  const Spelling<Op>* spelling_of(Op op) const {
    const auto found = std::ranges::find(spellings, op, &Spelling<Op>::op);
    return found == spellings.end() ? nullptr : &*found;
  }

  const Spelling<Op>* spelt(std::string_view text, Binding loosest, Binding tightest) const {
    const auto found = std::ranges::find_if(spellings, [&](const Spelling<Op>& spelling) {
      return spelling.text == text && spelling.binding >= loosest && spelling.binding <= tightest;
    });
    return found == spellings.end() ? nullptr : &*found;
  }

  Names spelt_between(Binding loosest, Binding tightest) const {
    Names names;
    for (const Spelling<Op>& spelling : spellings) {
      if (spelling.binding >= loosest && spelling.binding <= tightest) names.push_back(spelling.text);
    }
    return names;
  }

  /// `a < b < c` means one thing in C and another in Python, so it means nothing here.
  static bool chains(Binding binding) {
    return binding != Binding::equality && binding != Binding::comparison;
  }
  static Binding tighter_than(Binding binding) { return static_cast<Binding>(static_cast<int>(binding) + 1); }

  /// With the fewest parentheses that keep the tree.
  std::string write(const Node& node, Binding context = Binding::logical_or) const {
    const Spelling<Op>* spelling = spelling_of(node.op);
    if (spelling == nullptr) return write_leaf(node);
    const Binding binding = spelling->binding;
    if (binding == Binding::prefix) return std::string(spelling->text) + write(node.operands[0], binding);
    if (binding == Binding::call) {
      std::vector<std::string> arguments;
      arguments.reserve(node.operands.size());
      for (const Node& operand : node.operands) arguments.push_back(write(operand));
      return fmt::format("{}({})", spelling->text, fmt::join(arguments, ", "));
    }
    const std::string text =
        fmt::format("{} {} {}", write(node.operands[0], chains(binding) ? binding : tighter_than(binding)),
                    spelling->text, write(node.operands[1], tighter_than(binding)));
    return binding < context ? '(' + text + ')' : text;
  }
};

template <class Node>
void collect_names(const Node& node, std::set<std::string>& names) {
  if (!node.name.empty()) names.insert(node.name);
  for (const Node& operand : node.operands) collect_names(operand, names);
}

/// Precedence climbing, bounded both in its own recursion and in the height of the tree that it makes.
template <class Node>
class ExpressionParser {
 public:
  ExpressionParser(const Grammar<Node>& grammar, std::string_view text, std::string_view pointer)
      : grammar_(grammar), lexer_(text, pointer) {}

  Node parse() {
    Tree tree = infix(Binding::logical_or, 0);
    if (lexer_.peek().kind != Token::Kind::end) expected_operator("");
    return std::move(tree.root);
  }

 private:
  using Rule = Spelling<typename Node::Op>;

  struct Tree {
    Node root;
    int height = 0;
  };

  void check_depth(int depth) const {
    if (depth > kMaxExpressionDepth) {
      lexer_.fail(lexer_.peek(), fmt::format("an expression may nest at most {} deep", kMaxExpressionDepth));
    }
  }

  [[noreturn]] void expected_operator(std::string_view alternative) const {
    const Token& token = lexer_.peek();
    if ((token.text == "**" || token.text == "^") && function_named("pow") != nullptr) {
      lexer_.fail(token, "write a power as pow(a, b)");
    }
    lexer_.expected(
        fmt::format("{}an operator ({})", alternative,
                    fmt::join(grammar_.spelt_between(Binding::logical_or, Binding::product), " ")));
  }

  const Rule* function_named(std::string_view name) const {
    return grammar_.spelt(name, Binding::call, Binding::call);
  }

  Tree apply(const Rule& rule, Tree first) const {
    Tree tree{.root = {.op = rule.op}};
    append(tree, std::move(first));
    return tree;
  }

  void append(Tree& tree, Tree operand) const {
    tree.height = std::max(tree.height, operand.height + 1);
    check_depth(tree.height);
    tree.root.operands.push_back(std::move(operand.root));
  }

  Tree infix(Binding loosest, int depth) {
    Tree tree = operand(depth);
    while (const Rule* rule = grammar_.spelt(lexer_.peek().text, loosest, Binding::product)) {
      lexer_.take();
      tree = apply(*rule, std::move(tree));
      append(tree, infix(Grammar<Node>::tighter_than(rule->binding), depth));
      if (!Grammar<Node>::chains(rule->binding) &&
          grammar_.spelt(lexer_.peek().text, rule->binding, rule->binding) != nullptr) {
        lexer_.fail(lexer_.peek(), "comparisons do not chain; put each in parentheses");
      }
    }
    return tree;
  }

  Tree operand(int depth) {
    check_depth(depth);
    if (const Rule* rule = grammar_.spelt(lexer_.peek().text, Binding::prefix, Binding::prefix)) {
      lexer_.take();
      return apply(*rule, operand(depth + 1));
    }
    if (lexer_.accept("+")) return operand(depth + 1);
    if (lexer_.accept("(")) {
      Tree tree = infix(Binding::logical_or, depth + 1);
      close_parenthesis();
      return tree;
    }
    if (lexer_.peek().kind != Token::Kind::number && lexer_.peek().kind != Token::Kind::name) {
      lexer_.expected("a number, a name or \"(\"");
    }
    const Token token = lexer_.take();
    if (token.kind == Token::Kind::name && lexer_.accept("(")) return call(token, depth + 1);
    if (const Rule* rule = function_named(token.text); rule != nullptr && rule->is_reserved) {
      lexer_.fail(token, fmt::format("{0} is a function; write {0}(...)", token.text));
    }
    return {grammar_.read_leaf(token, lexer_)};
  }

  Tree call(const Token& name, int depth) {
    const Rule* rule = function_named(name.text);
    if (rule == nullptr) {
      lexer_.fail(name,
                  unknown_term("function", name.text, grammar_.spelt_between(Binding::call, Binding::call)));
    }
    Tree tree = apply(*rule, infix(Binding::logical_or, depth));
    while (lexer_.accept(",")) append(tree, infix(Binding::logical_or, depth));
    close_parenthesis();
    if (tree.root.operands.size() != rule->operands) {
      lexer_.fail(name, fmt::format("{} takes {} argument{}, not {}", name.text, rule->operands,
                                    rule->operands == 1 ? "" : "s", tree.root.operands.size()));
    }
    return tree;
  }

  void close_parenthesis() {
    if (!lexer_.accept(")")) expected_operator("\")\" or ");
  }

  const Grammar<Node>& grammar_;
  Lexer lexer_;
};

}  // namespace kernmill
