#include "core/size.hpp"

#include <random>

#include "core/limits.hpp"
#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

const Size kT = Size::named("T", {8, 64, 4});
const Size kB = Size::named("B", {1, 3});

TEST(Size, KnowsItsKindItsBoundsAndItsDivisor) {
  EXPECT_TRUE((Size(6) * 7).is(42));
  const Size batch = Size::varying(16, 8) * 3;
  EXPECT_TRUE(batch.varies() && !batch.is_ranged() && !batch.is(48) && batch == 48);
  EXPECT_EQ(widest_dividing(batch, 16), 8);

  const Size size = kT * kB + 8;
  EXPECT_TRUE(size.is_ranged());
  EXPECT_EQ(to_string(size), "T * B + 8");
  EXPECT_EQ((Shape{size.low(), size.high(), size.value(), widest_dividing(size, 16)}),
            (Shape{16, 200, 200, 4}));
  EXPECT_TRUE(Size::named("N", {5, 5}).is(5));
}

TEST(Size, IsEqualOnlyIfThatHoldsOverTheWholeRange) {
  EXPECT_EQ((kT + 1) * (kB + 2), kB * kT + 2 * kT + kB + 2);
  EXPECT_EQ(kT / 4 * 8, kT + kT);
  EXPECT_TRUE((kT + 3 - kT).is(3));
  EXPECT_EQ(min(kT, 64), kT);
  EXPECT_NE(kT, 64);
  EXPECT_NE(kT / 8 * 8, kT);
  EXPECT_NE(kT, Size::named("U", {8, 64, 4}));
}

TEST(Size, ATermThatCancelsDoesNotWidenTheBounds) {
  const Size size = 3 * (kT + kB * kT) - kT * kB * 3 - 2 * kT;
  EXPECT_EQ((Shape{size.low(), size.high()}), (Shape{8, 64}));
  EXPECT_EQ(to_string(min(kT + kB, kT)), "T");
  EXPECT_EQ(to_string(max(kT, 2 * kT)), "2 * T");
}

TEST(Size, DividesExactlyOnlyWhereItIsSureTo) {
  EXPECT_EQ(exact_quotient(kB * kT * 6, kT), kB * 6);
  EXPECT_EQ(exact_quotient(kT, 4), kT / 4);
  EXPECT_FALSE(exact_quotient(kT, 8));
  EXPECT_FALSE(exact_quotient(128, kT));
}

TEST(Size, BroadcastsARangeOnlyAgainstItselfOrOne) {
  EXPECT_EQ(broadcast({kB, 1}, {kT}), (Sizes{kB, kT}));
  EXPECT_FALSE(broadcast({kT}, {64}));
  EXPECT_FALSE(broadcast({kB}, {kT}));
}

TEST(Size, SaturatesRatherThanOverflows) {
  const Size huge = Size(int64_t{1} << 50) * (int64_t{1} << 50);
  EXPECT_GT((huge * huge + huge).value(), int64_t{1} << 60);
  EXPECT_GT((huge * kT).low(), int64_t{1} << 60);
}

TEST(Size, AFormulaCannotGrowWithoutLimit) {
  const auto doubled_and_halved = [] {
    Size size = kT;
    for (int i = 0; i < 100; ++i) size = (size + size + 1) / 2;
  };
  EXPECT_THAT(error_from(doubled_and_halved).what(), testing::HasSubstr("longer than 2048 tokens"));
}

TEST(Size, EveryFormulaThatItAllowsParsesBack) {
  Size size = Size::named("T", {1, 9});
  const auto deepen = [&] {
    for (int step = 0; step < kMaxExpressionDepth; ++step) {
      size = size - -1;
      EXPECT_EQ(IntegerExpression::parse(to_string(size), "").evaluate({{"T", 9}}), size.value());
    }
  };
  EXPECT_THAT(error_from(deepen).what(), testing::HasSubstr("nest 100 deep"));
  EXPECT_EQ(to_string(Size::named("T", {1, 9}) + 1 + 1 + 1), "T + 3");
}

TEST(Size, DividesByAProductOfNames) {
  const Size b = Size::named("B", {1, 4});
  const Size t = Size::named("T", {5, 8});
  EXPECT_EQ(exact_quotient(b * t * 64, b * 8 * 8), t);
  EXPECT_EQ(exact_quotient(b * t * 64, t * 64), b);
}

/// A size, and what it is where T is `t` and B is `b`. One seed always gives the same size.
std::pair<Size, int64_t> random_size(std::mt19937& random, int depth, int64_t t, int64_t b) {
  if (depth == 0) {
    const auto number = static_cast<int64_t>(random() % 12);
    return number < 8 ? std::pair{Size(number), number} : (number < 10 ? std::pair{kT, t} : std::pair{kB, b});
  }
  const auto [x, u] = random_size(random, depth - 1, t, b);
  const auto [y, v] = random_size(random, depth - 1, t, b);
  switch (random() % (x.low() >= 0 && y.low() > 0 ? 7 : 5)) {
    case 0: return {x + y, u + v};
    case 1: return {x - y, u - v};
    case 2: return {x * y, u * v};
    case 3: return {min(x, y), std::min(u, v)};
    case 4: return {max(x, y), std::max(u, v)};
    case 5: return {x / y, u / v};
    default: return {ceil_div(x, y), ceil_div(u, v)};
  }
}

TEST(Size, ItsFormulaBoundsAndDivisorHoldAtEveryPoint) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    for (const auto& [t, b] : {std::pair<int64_t, int64_t>{8, 1}, {12, 3}, {44, 2}, {64, 1}}) {
      std::mt19937 random(seed);
      const auto [size, value] = random_size(random, 3, t, b);
      const std::string text = to_string(size);
      ASSERT_EQ(IntegerExpression::parse(text, "").evaluate({{"T", t}, {"B", b}}), value) << text;
      ASSERT_TRUE(size.low() <= value && value <= size.high()) << text;
      ASSERT_EQ(value % widest_dividing(size, 64), 0) << text;
    }
  }
}

}  // namespace
}  // namespace kernmill
