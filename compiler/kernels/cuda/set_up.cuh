// A kernel's template may have a set_up(), which takes what its run() does and is called before it. In a
// dependent launch the kernel before is still running then. So it may prepare shared memory and prefetch into
// L2, but neither read nor write global memory.

template <class Kernel, class = void>
struct SetUp {
  template <class... Arguments>
  static INLINE void run(Arguments...) {}
};

template <class Kernel>
struct SetUp<Kernel, decltype(void(&Kernel::set_up))> {
  template <class... Arguments>
  static INLINE void run(Arguments... arguments) {
    Kernel::set_up(arguments...);
  }
};
