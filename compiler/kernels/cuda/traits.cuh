// What the kernels need of <type_traits>, which NVRTC does not have.

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <bool Condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};

template <bool Condition, class Then, class Else>
using Conditional = typename Choice<Condition, Then, Else>::Type;
